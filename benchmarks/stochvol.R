# Rscript stochvol.R RETURNS.csv sv|svt|svl|roll DRAWS.csv: writes the draws, and prints CPU seconds.
suppressMessages(library(stochvol))
arguments <- commandArgs(trailingOnly = TRUE)
y <- scan(arguments[1], quiet = TRUE)
set.seed(1)
if (arguments[2] == "roll") {
  seconds <- system.time(svsample_roll(y, n_ahead = 1, forecast_length = 5, refit_window = "expanding",
                                       calculate_quantile = 0.01, quiet = TRUE))
} else {
  sampler <- switch(arguments[2], sv = svsample, svt = svtsample, svl = svlsample)
  seconds <- system.time(fit <- sampler(y, priormu = c(-9, 3), priorphi = c(20, 1.5), priorsigma = 0.25,
                                        keeptime = "last", quiet = TRUE))
  write.csv(as.matrix(para(fit)), arguments[3], row.names = FALSE)
}
cat(seconds[["user.self"]] + seconds[["sys.self"]])

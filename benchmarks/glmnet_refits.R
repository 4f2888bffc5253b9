# Held-out logits from glmnet's refits of a whole path, and their mean seconds, for lasso.py.
# Rscript glmnet_refits.R FOLDER MODE, where MODE is "default" or "cv".
suppressPackageStartupMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
path <- function(name) file.path(arguments[1], name)
numbers <- function(name) readBin(path(name), "double", file.size(path(name)) / 8)

y <- numbers("y")
X <- matrix(numbers("X"), nrow = length(y), byrow = TRUE)
lambda <- numbers("l1") / (length(y) - 1) # glmnet penalises a mean over a fold's rows
mode <- arguments[2]

if (mode == "cv") {
  seconds <- system.time(cv.glmnet(
    X, y, family = "binomial", lambda = lambda, standardize = FALSE,
    foldid = seq_along(y), grouped = FALSE
  ))[["elapsed"]]
  writeBin(seconds, path("result"))
  quit()
}

refit <- function(training_X, training_y) {
  glmnet(training_X, training_y, family = "binomial", lambda = lambda, standardize = FALSE)
}
rows <- numbers("rows") + 1
invisible(predict(refit(X, y), X[1, , drop = FALSE])) # R loads and compiles on first use
seconds <- 0
logits <- c()
for (row in rows) {
  training_X <- X[-row, ]
  start <- Sys.time()
  logits <- c(logits, predict(refit(training_X, y[-row]), X[row, , drop = FALSE], s = lambda))
  seconds <- seconds + as.numeric(Sys.time() - start, units = "secs")
}
writeBin(c(seconds / length(rows), logits), path("result"))

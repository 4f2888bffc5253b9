# glmnet's side of lasso.py. It writes its seconds, and then any held-out linear predictors.
# Rscript glmnet_refits.R FOLDER JOB FAMILY
options(warn = -1) # of small classes
suppressPackageStartupMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
path <- function(name) file.path(arguments[1], name)
numbers <- function(name) readBin(path(name), "double", file.size(path(name)) / 8)
job <- arguments[2]
family <- arguments[3]

y <- numbers("y")
X <- matrix(numbers("X"), nrow = length(y), byrow = TRUE)
# Each row marks the training rows of one refit.
training <- matrix(numbers("training"), ncol = length(y), byrow = TRUE) > 0
strength <- numbers("l1") + numbers("l2")
alpha <- numbers("l1")[1] / strength[1]

# glmnet penalises a mean over the training rows, and standardises by default.
refit <- function(X, y) glmnet(X, y, family, alpha = alpha, lambda = strength / length(y))
since <- function(start) as.numeric(Sys.time() - start, units = "secs")

if (job == "cv") {
  lambda <- strength / (length(y) - 1)
  start <- Sys.time()
  cv.glmnet(X, y, family = family, lambda = lambda, foldid = seq_along(y), grouped = FALSE)
  writeBin(since(start), path("result"))
  quit()
}

pdf(NULL)
run <- function(rows) {
  kept_X <- X[rows, ]
  start <- Sys.time()
  fit <- refit(kept_X, y[rows])
  if (job == "plot") plot(fit, xvar = "lambda")
  if (job != "predict") return(since(start))
  eta <- predict(fit, X[!rows, , drop = FALSE], s = strength / sum(rows))
  c(since(start), eta)
}
invisible(run(training[1, ])) # R loads and compiles on first use
found <- lapply(seq_len(nrow(training)), function(place) run(training[place, ]))
writeBin(c(sum(sapply(found, head, 1)), unlist(lapply(found, tail, -1))), path("result"))

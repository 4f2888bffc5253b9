# R's side of coupled.py. It writes its seconds, and then the held-out predictions.
# Rscript coupled_refits.R FOLDER JOB
options(warn = -1)
suppressPackageStartupMessages({
  library(survival)
  library(MASS)
  library(glmnet)
})
arguments <- commandArgs(trailingOnly = TRUE)
path <- function(name) file.path(arguments[1], name)
numbers <- function(name) readBin(path(name), "double", file.size(path(name)) / 8)
job <- arguments[2]
tight <- numbers("tight") > 0

n <- numbers("n")
X <- matrix(numbers("X"), nrow = n, byrow = TRUE)
y <- matrix(numbers("y"), nrow = n, byrow = TRUE)
y <- if (ncol(y) == 2) Surv(y[, 1], y[, 2]) else ordered(y[, 1])
control <- if (tight) coxph.control(eps = 1e-14, toler.chol = 1e-15) else coxph.control()

# Each fits the rows `x` and `t`, and gives a function that predicts a row.
fits <- list(
  coxph.fit = function(x, t) {
    fit <- coxph.fit(x, t, NULL, NULL, NULL, control, NULL, "efron", NULL, resid = FALSE)
    function(row) row %*% fit$coefficients
  },
  coxph = function(x, t) {
    fit <- coxph(t ~ ., data.frame(x))
    function(row) predict(fit, data.frame(row))
  },
  "coxph of a matrix" = function(x, t) {
    fit <- coxph(t ~ x)
    function(row) row %*% coef(fit)
  },
  polr = function(x, t) {
    fit <- if (tight) polr(t ~ x, control = list(reltol = 1e-16)) else polr(t ~ x, model = FALSE)
    function(row) log(diff(c(0, plogis(fit$zeta - c(row %*% coef(fit))), 1)))
  },
  glmnet = function(x, t) {
    lambda <- numbers("l1") / nrow(x)
    fit <- glmnet(x, t, "cox", lambda = lambda)
    function(row) predict(fit, row, s = lambda)
  }
)

run <- function(row) {
  kept_X <- X[-row, ]
  kept_y <- y[-row]
  start <- Sys.time()
  predictor <- fits[[job]](kept_X, kept_y)
  prediction <- predictor(X[row, , drop = FALSE])
  c(as.numeric(Sys.time() - start, units = "secs"), prediction)
}
rows <- numbers("rows") + 1
if (length(rows) < n) invisible(run(1)) # R compiles on first use, which a whole loop must pay for
found <- lapply(rows, run)
writeBin(c(sum(sapply(found, head, 1)), unlist(lapply(found, tail, -1))), path("result"))

# R's side of each line of docs/r.md, for r_correspondences.py, which passes a folder with the rows.
suppressPackageStartupMessages(library(glmnet))
folder <- commandArgs(trailingOnly = TRUE)[1]
rows <- read.csv(file.path(folder, "rows.csv"))
X <- as.matrix(rows[c("a", "b", "c")])
two <- rows$two
three <- factor(rows$three)
tight <- glm.control(epsilon = 1e-14, maxit = 100)

keep <- function(name, values) {
  writeBin(as.double(t(as.matrix(values))), file.path(folder, name))
}
keep_summary <- function(name, fit) keep(name, coef(summary(fit))[, c(1, 2, 4)])
net <- function(y, ...) glmnet(X, y, ..., thresh = 1e-22, maxit = 1e7)

logistic <- glm(two ~ a + b + c, binomial, rows, control = tight)
keep_summary("glm-binomial", logistic)
keep("confint.default", confint.default(logistic))
keep_summary("glm-poisson", glm(count ~ X + offset(log(time)), poisson, rows, control = tight))
keep_summary("glm-Gamma", glm(amount ~ X, Gamma(link = "log"), rows, control = tight))
keep("glm-negative.binomial", coef(glm(count ~ X, MASS::negative.binomial(2), rows, control = tight)))
keep("cv.glm", boot::cv.glm(rows, logistic)$delta[1])

for (alpha in c(0, 0.5, 1)) {
  keep(paste0("glmnet-binomial-", alpha), coef(net(two, "binomial", alpha = alpha, lambda = 0.05)))
}
multinomial <- net(three, "multinomial", alpha = 0.5, lambda = 0.05)
keep("glmnet-multinomial", predict(multinomial, X, type = "response")[, , 1])
keep("glmnet-poisson", coef(net(rows$count, "poisson", offset = log(rows$time), alpha = 0.5, lambda = 0.2)))
keep("glmnet-gaussian", coef(net(rows$amount, alpha = 0.5, lambda = 0.3)))
keep("penalty.factor", coef(net(two, "binomial", lambda = 0.05, penalty.factor = c(0, 1, 3))))
lambda <- c(0.1, 0.03, 0.01)
held_out <- cv.glmnet(X, two,
  family = "binomial", lambda = lambda, foldid = seq_along(two), grouped = FALSE,
  thresh = 1e-22, maxit = 1e7
)
keep("cv.glmnet", held_out$cvm)

keep("ns", splines::ns(X[, "b"], knots = c(-1, 0, 2.5), Boundary.knots = c(-3, 4)))
keep("lda", predict(MASS::lda(X, three, method = "mle"), X)$posterior)
keep("qda", predict(MASS::qda(X, three, method = "mle"), X)$posterior)
keep("lda-CV", MASS::lda(X, three, method = "mle", CV = TRUE)$posterior)
levels_of <- data.frame(lapply(data.frame(X > 0), factor))
keep("naiveBayes", predict(e1071::naiveBayes(levels_of, three), levels_of, type = "raw"))

risks <- predict(logistic, transform(rows, b = -b), type = "response")
keep("val.prob", rms::val.prob(risks, two, pl = FALSE)[c("C (ROC)", "Brier", "Intercept", "Slope")])
rows$g <- factor(ifelse(rows$c > 0, "high", "low"))
rcs <- rms::rcs
curved <- rms::lrm(two ~ rcs(a, c(-1, 0, 1)) * g, rows, eps = 1e-12, maxit = 100)
tests <- anova(curved)
keep("anova.rms", tests[grep("^[ag] +.Factor", rownames(tests)), c("Chi-Square", "d.f.", "P")])
gap <- rms::contrast(curved, list(a = 1.5, g = "low"), list(a = 0, g = "high"))
keep("contrast.rms", unlist(gap[c("Contrast", "SE", "Pvalue")]))

library(survival)
rows$followed <- Surv(rows$days, rows$died)
exact <- coxph.control(eps = 1e-14, toler.chol = 1e-15)
for (ties in c("efron", "breslow")) {
  hazards <- coxph(followed ~ a + b + c, rows, weights = 1 + three, ties = ties, control = exact)
  keep(paste0("coxph-", ties), coef(summary(hazards))[, c("coef", "se(coef)", "Pr(>|z|)")])
  keep(paste0("survfit-", ties), t(summary(survfit(hazards, rows[1:3, ]), times = c(0, 2, 5))$surv))
}
hazards <- coxph(followed ~ a + b + c, rows, control = exact)
keep("concordance", concordance(hazards, newdata = transform(rows, b = -b))$concordance)
keep("glmnet-cox", coef(net(Surv(rows$days + 1, rows$died), "cox", alpha = 0.5, lambda = 0.05)))
graded <- MASS::polr(ordered(three) ~ a + b + c, rows, Hess = TRUE, control = list(reltol = 1e-16))
keep("polr", coef(summary(graded))[, 1:2])
keep("polr-probs", fitted(graded))

packages <- c("glmnet", "rms", "boot", "MASS", "e1071", "survival")
cat(R.version.string, paste(packages, sapply(packages, function(p) format(packageVersion(p)))), sep = ", ")
cat("\n")

r"""The solver for any convex loss of linear predictors. It knows no `Model`.

It minimises

$$\sum_i w_i\, \ell(\eta_i, y_i) + \tfrac12 \sum_j \lambda_j \beta_j^2
+ \sum_j \mathrm{l1}_j\, |\beta_j|,
\qquad \eta_i = b + \beta \cdot x_i,$$

once for all rows and then for every fold, and proves how far each answer is from the optimum.
docs/exactness.md derives that bound, and CONTRIBUTING.md walks through these files.

Coordinates `w` have shape `(size, scores, ...)`, and linear predictors `eta` `(rows, scores, ...)`.
A row has one *score*, or one for each of three classes or more. Further axes are batches of folds.
"""

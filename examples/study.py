"""A whole study, from a frame with text and missing values to the figures of a paper.

The 60 patients are simulated: age, stage and the first 5 of 300 genes bear on relapse.
"""

import jax
import numpy as np
import pandas as pd

import jaxlin as jl


def simulate(n: int = 60, n_genes: int = 300) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(1)
    relapse = rng.permutation(np.arange(n) < 0.4 * n)
    genes = rng.normal(size=(n, n_genes))
    genes[relapse, :5] += 1.1
    frame = pd.DataFrame(genes, columns=[f"gene{j}" for j in range(n_genes)])
    late = relapse & (rng.random(n) < 0.3)  # every patient of stage III relapses
    frame.insert(0, "stage", np.where(late, "III", rng.choice(["I", "II"], n)))
    frame.insert(0, "age", rng.normal(58, 9, n) + 5 * relapse)
    frame.loc[rng.choice(n, 3, replace=False), "age"] = np.nan
    return frame, np.where(relapse, "relapse", "no relapse")


def main(n_permutations: int = 199) -> None:
    frame, outcome = simulate()
    key = jax.random.key(0)

    # Missing values are filled, and genes selected, again in every fold.
    pipeline = jl.Encoded(jl.SelectFeatures(jl.LDA(shrinkage=0.9), k=4), impute=True)
    grid = {"model.k": [1, 4, 64]}
    print(jl.sweep(pipeline, frame, outcome, grid=grid), end="\n\n")

    # The best of a sweep is flattered by the choice. These are the figures to report.
    tuned = jl.Tuned(pipeline, grid)
    held = jl.loo(tuned, frame, outcome, keep_params=True)
    print(held)
    print("  k chosen:", pd.Series(held.params.chosen["model.k"]).value_counts().to_dict())

    # Folds share nearly all patients, so they agree on noise too. Random halves do not.
    print(f"\n{jl.stability(key, pipeline, frame, outcome)}\n")

    # A rival that was fixed beforehand needs no nesting.
    ridge = jl.Encoded(jl.Logistic(l2=10.0, standardize=True))
    complete = frame.drop(columns="age")
    models = {"ridge": ridge, "bayes": jl.Encoded(jl.SelectFeatures(jl.GaussianNB(), k=4))}
    print(jl.compare(models, complete, outcome), end="\n\n")
    bayes = models["bayes"]
    print(
        jl.permutation_test(key, bayes, complete, outcome, n_permutations=n_permutations),
        end="\n\n",
    )
    print(jl.pair_auc(bayes, complete, outcome), end="\n\n")
    print(
        jl.learning_curve(key, bayes, complete, outcome, sizes=[10, 20, 30], repeats=50), end="\n\n"
    )

    # Stage III separates, so plain logistic regression would have no finite estimate.
    clinical = jl.fit(jl.Encoded(jl.Firth(), impute=True), frame[["age", "stage"]], outcome)
    print(clinical.summary())
    patient = pd.DataFrame({"age": [None], "stage": ["II"]})
    print(f"\nA new patient's risk of relapse: {clinical.proba(patient)[0, 1]:.2f}")


if __name__ == "__main__":
    main()

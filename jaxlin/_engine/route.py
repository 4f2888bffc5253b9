"""The ways in which folds are computed, as a printed result names them."""

import enum


class Route(enum.IntEnum):
    """Stored results hold these numbers, so they never change. Only they have `DOWNDATED_AXES`."""

    REFITS = 1
    DOWNDATES = 2
    SHARED_STEPS = 3
    EXPANSION = 4
    DUAL = 5
    OWN_NEWTON = 6
    NO_HESSIAN = 7
    NESTED = 8
    SPECTRAL = 9
    WORKING_SETS = 10
    OWN_COLUMNS = 11
    DOWNDATED_AXES = 12

    @property
    def words(self) -> str:
        """The route, and the reason for it unless it is the model's usual one."""
        return {
            Route.REFITS: "a refit for each fold",
            Route.DOWNDATES: "taking each fold out of a closed form",
            Route.SHARED_STEPS: "steps around one shared Hessian",
            Route.EXPANSION: "an expansion about one fit, since the rows are many",
            Route.DUAL: "steps around one hat matrix, since the rows are wide and sparse",
            Route.OWN_NEWTON: "Newton steps for each fold, since the folds are large",
            Route.NO_HESSIAN: "a refit for each fold, since a Hessian would be too large",
            Route.NESTED: "a choice of settings within each fold",
            Route.SPECTRAL: "a closed form, from one decomposition of the rows",
            Route.WORKING_SETS: "steps on the selected columns, and a check of all others",
            Route.OWN_COLUMNS: "steps around one Hessian for each fold, since their columns differ",
            Route.DOWNDATED_AXES: "taking each row out of the principal components, and a refit",
        }[self]

import numpy as np

import weft
from weft.dsl import T


@T.prim_func
def increment(A: T.Buffer((2,), "int32")):
    for i in range(2):
        A[i] += 1


def test_the_entry_function_has_the_names_that_tutorials_use():
    library, a = weft.compile(increment), weft.runtime.tensor(np.zeros(2, "int32"))
    assert library.entry_name == "increment"
    library.entry_func(a)
    library.get_function("increment")(a)
    assert a.numpy().tolist() == [2, 2]

"""Train a small convolutional network on handwritten digits, with compiled code alone.

    python examples/train_digits.py

The data are the 1,797 images of 8 by 8 pixels that ship with scikit-learn: a copy of the
test set of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI).
NumPy only draws the first weights and deals out the batches.
"""

import argparse
import sys

import numpy as np

import weft
from weft.dsl import I, R, T
from weft.runtime.extras import import_extra
from weft.training import Adam

FILTERS, CLASSES, BATCH = 16, 10, 32
FEATURES = FILTERS * 4 * 4
Images = R.Tensor(("n", 1, 8, 8), "float32")
Labels = R.Tensor(("n",), "int64")
SHAPES = {
    "filters": (FILTERS, 1, 3, 3),
    "filter_bias": (FILTERS, 1, 1),
    "weight": (FEATURES, CLASSES),
    "bias": (CLASSES,),
}
Weights = R.Tuple([R.Tensor(shape, "float32") for shape in SHAPES.values()])


@I.ir_module
class Digits:
    @R.function(private=True)
    def scores(images: Images, weights: Weights):
        n = T.int64()
        filters, filter_bias, weight, bias = weights
        edges = R.nn.relu(R.nn.conv2d(images / 16.0, filters, padding=1) + filter_bias)
        features = R.reshape(R.nn.max_pool2d(edges, pool_size=2, strides=2), (n, FEATURES))
        return R.matmul(features, weight) + bias

    @R.function
    def loss(images: Images, labels: Labels, weights: Weights):
        return R.nn.nll_loss(R.nn.log_softmax(Digits.scores(images, weights)), labels)

    @R.function
    def accuracy(images: Images, labels: Labels, weights: Weights):
        guesses = R.argmax(Digits.scores(images, weights), axis=1)
        return R.mean(R.astype(R.equal(guesses, labels), "float32"))


def digits(rng):
    """Images and labels to train on, and a fifth of them that are held out."""
    data = import_extra("sklearn.datasets", "examples").load_digits()
    images, labels = data.images[:, None].astype("float32"), data.target.astype("int64")
    held_out, training = np.split(rng.permutation(len(labels)), [len(labels) // 5])
    return (images[training], labels[training]), (images[held_out], labels[held_out])


def train(epochs=15, seed=0):
    """Yield the mean loss and the held-out accuracy after each epoch."""
    rng = np.random.default_rng(seed)
    (images, labels), held_out = digits(rng)
    fields = zip(SHAPES, Digits["loss"].params[-1].struct_info.fields, strict=True)
    optimizer = Adam(lr=0.01).init([weft.ir.relax.Var(*each) for each in fields])
    mod = weft.passes.Gradient("loss", require_grads="weights")(Digits)
    mod["update"] = optimizer.get_function().with_attr("global_symbol", "update")
    vm = weft.VirtualMachine(weft.compile(mod))

    weights = [rng.standard_normal(shape, "float32") / 10 for shape in SHAPES.values()]
    state = optimizer.state
    for _ in range(epochs):
        losses = []
        for batch in np.array_split(rng.permutation(len(labels)), len(labels) // BATCH):
            loss, (gradients,) = vm["loss_adjoint"](images[batch], labels[batch], weights)
            weights, state = vm["update"](weights, gradients, state)
            losses.append(loss.numpy())
        yield np.mean(losses), vm["accuracy"](*held_out, weights).numpy()


def main():
    parser = argparse.ArgumentParser(description=str(__doc__).partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    for epoch, (loss, accuracy) in enumerate(train(**vars(parser.parse_args())), 1):
        print(f"epoch {epoch:2}: loss {loss:.4f}, held-out accuracy {accuracy:.1%}")


if __name__ == "__main__":
    try:
        main()
    except weft.WeftError as error:
        sys.exit(str(error))

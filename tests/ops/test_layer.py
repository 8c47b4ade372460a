import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb

X = np.arange(6, dtype="float32").reshape(2, 3)


def model_with(*between):
    kernel = keras.initializers.GlorotUniform(seed=0)
    layers = [keras.layers.Dense(2, kernel_initializer=kernel), *between]
    model = keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", "mse")
    return model


def test_training_is_unchanged_and_each_step_prints_once(graph_op, out):
    plain, printing = model_with(), model_with(tfnb.PrintIdentity("hidden", out.stem))
    assert not out.path.exists()
    for model in (plain, printing):
        model.fit(X, np.ones(2), batch_size=1, shuffle=False, verbose=0)
    for ours, theirs in zip(printing.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert [len(line.split()) for line in out.lines()] == [3, 3]


def test_a_saved_model_file_comes_back_with_its_options(out, tmp_path):
    keras.Sequential([keras.Input((3,)), tfnb.PrintIdentity("x", out.stem, True, name="probe")]).save(
        tmp_path / "model.keras"
    )
    model = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(model(X), X)
    assert isinstance(model.get_layer("probe"), tfnb.PrintIdentity)
    assert out.lines() == [f"Tensor(x): {tfnb.tensor_hash(X)}\n"]


def test_a_mask_passes_through(out):
    tokens = np.array([[1, 2, 0, 0]])
    embed, pool = keras.layers.Embedding(3, 2, mask_zero=True), keras.layers.GlobalAveragePooling1D()
    model = keras.Sequential([keras.Input((4,)), embed, tfnb.PrintIdentity("x", out.stem), pool])
    wanted = embed.embeddings.numpy()[1:].mean(axis=0, keepdims=True)
    np.testing.assert_allclose(model(tokens), wanted, rtol=1e-6)
    np.testing.assert_allclose(model.predict_on_batch(tokens), wanted, rtol=1e-6)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "bool"])
def test_nothing_is_cast(policy, dtype, out):
    value = np.array([[1000.1 if dtype != "int64" else 2**60 + 1]]).astype(dtype)
    symbol = keras.Input((1,), dtype=dtype)
    printed = tfnb.PrintIdentity("x", out.stem, True, dtype=policy)(symbol)
    result = keras.Model(symbol, printed)(value)
    assert (printed.dtype, printed.shape, result.dtype) == (dtype, (None, 1), dtype)
    assert result.numpy().tobytes() == value.tobytes()
    assert out.lines() == [f"Tensor(x): {tfnb.tensor_hash(value)}\n"]


def test_each_tensor_of_a_nest_prints_under_its_path(out):
    nest = {"b": [tf.constant(1), tf.constant(2)], "a": tf.constant(3)}
    assert tfnb.PrintIdentity("batch", out.stem)(nest) == nest
    assert out.lines() == ["Tensor(batch/a): 3 \n", "Tensor(batch/b/0): 1 \n", "Tensor(batch/b/1): 2 \n"]


def test_a_sparse_input_stays_sparse(out):
    symbol = keras.Input((3,), sparse=True)
    printed = tfnb.PrintIdentity("x", out.stem)(symbol)
    assert printed.sparse
    assert isinstance(keras.Model(symbol, printed)(tf.sparse.from_dense(X)), tf.SparseTensor)
    assert out.lines() == ["Tensor(x): 1 2 3 4 5 \n"]


def test_print_identity_of_a_keras_tensor_adds_the_layer(out):
    symbol = keras.Input((3,))
    keras.Model(symbol, tfnb.print_identity(symbol, "x", out.stem)).predict_on_batch(X)
    assert out.lines() == ["Tensor(x): 0 1 2 3 4 5 \n"]


def test_a_symbol_of_the_other_keras_is_told_what_to_write_and_that_works(out):
    tf_keras = pytest.importorskip("tf_keras")
    symbol = tf_keras.Input((3,))
    with pytest.raises(TypeError, match=r"Write tf_keras\.layers\.Lambda"):
        tfnb.print_identity(symbol)
    printed = tf_keras.layers.Lambda(lambda x: tfnb.print_identity(x, "x", out.stem))(symbol)
    tf_keras.Model(symbol, printed)(X)
    assert out.lines() == ["Tensor(x): 0 1 2 3 4 5 \n"]


def test_bad_options_are_refused_when_the_layer_is_made():
    with pytest.raises(TypeError, match="msg must be a string, not int"):
        tfnb.PrintIdentity(3)

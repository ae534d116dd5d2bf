"""New weights in a compiled model. The judge is a fresh compile, bit for bit."""

import contextlib
import ctypes
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxc
import pytest
import support
from onnx import helper, numpy_helper
from random_graphs import RandomGraph
from support import BUILD, ROOT, blocks, compile_model, normal, parse, reference, write_example


def convnet(seed, **changed):
    def vector(number, around=0.0):
        return normal(8, seed=10 * seed + number, scale=0.2) + np.float32(around)

    text = """g (float[1, 3, 8, 8] x) => (y) {
        c = Conv <pads = [1, 1, 1, 1]> (x, w, bias)
        n = BatchNormalization (c, gamma, beta, mean, var)
        r = Relu (n)  f = Flatten (r)  y = Gemm <transB = 1, alpha = 0.5> (f, head, shift) }"""
    weights = {
        "w": normal(8, 3, 3, 3, seed=seed),
        "bias": vector(0),
        "gamma": vector(1, 1),
        "beta": vector(2),
        "mean": vector(3),
        "var": vector(4, 2),
        "head": normal(8, 512, seed=seed, scale=0.05),
        "shift": vector(5),
    }
    return parse(text, **weights | changed), [normal(1, 3, 8, 8)]


def projections(seed, **changed):
    """With the names that PyTorch's TorchScript exporter gives."""
    text = """g (float[8, 48] x) => (y) {
        a = MatMul (x, q)  b = MatMul (x, k)  c = MatMul (x, v)  s = Mul (a, scale)
        t = Transpose (b)  p = MatMul (s, t)  e = Softmax (p)  m = MatMul (e, c)
        rows = Gather (table, at)  y = Add (m, rows) }"""
    weights = {n: normal(48, 32, seed=3 * seed + i, scale=0.1) for i, n in enumerate("qkv")}
    weights |= {"scale": np.float32(0.3), "table": normal(40, 32, seed=seed)}
    model = parse(text, **weights | changed, at=np.array([3, 1, 4, 1, 5, 9, 2, 6]))
    for node, name in zip(model.graph.node, "qkv", strict=False):
        node.name = f"/wrapper/layers/layers.0/{name}_proj/MatMul"
    return model, [normal(8, 48)]


def quantized(seed):
    text = """g (float[32, 64] x) => (y) {
        c = QuantizeLinear (x, step, zero)  d = DequantizeLinear (c, step, zero)
        w = DequantizeLinear <axis = 1> (codes, scales)  y = MatMul (d, w) }"""
    codes = normal(64, 32, seed=seed, scale=30).astype(np.int8)
    scales = np.abs(normal(32, seed=seed, scale=0.01)) + np.float32(0.01)
    fixed = {"step": np.float32(0.05), "zero": np.uint8(100)}
    return parse(text, codes=codes, scales=scales, **fixed), [normal(32, 64)]


def four_bits(seed):
    text = """g (float[2, 64] x) => (y) {
        w = DequantizeLinear <axis = 0, block_size = 32> (codes, scales)  y = MatMul (x, w) }"""
    codes = normal(64, 64, seed=seed, scale=3).clip(-8, 7).astype(np.int8).astype(ml_dtypes.int4)
    return parse(text, 21, codes=codes, scales=normal(2, 64, seed=seed)), [normal(2, 64)]


def normalized(seed):
    text = """g (float[4, 48] x) => (y) {
        norm = ReduceL2 (v, axes)  unit = Div (v, norm)  w = Mul (unit, g)  y = MatMul (x, w) }"""
    weights = {"v": normal(48, 32, seed=seed), "g": normal(32, seed=seed), "axes": np.array([0])}
    return parse(text, **weights), [normal(4, 48)]


def branching(seed):
    text = """g (float[4, 32] x, bool c) => (y) { y = If (c) <
        then_branch = a () => (p) { p = MatMul (x, w) },
        else_branch = b () => (q) { q = Neg (x) }> }"""
    model = parse(text)
    inner = numpy_helper.from_array(normal(32, 32, seed=seed), "w")
    model.graph.node[0].attribute[0].g.initializer.append(inner)
    return model, [normal(4, 32), np.array(True)]


def weights_of(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def save_safetensors(path, arrays):
    types = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int64": "I64"}
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": types[array.dtype.name], "shape": array.shape}
        header[name]["data_offsets"] = offsets
        data += array.tobytes()
    text = json.dumps(header).encode() + b"  "
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def build(model, target=("host",), output=None, **options):
    return onnxc.compile(model, output, target="host" if target else None, **options)


def assert_same(result, expected):
    assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("make", "precision"),
    [
        *((make, "f32") for make in [convnet, quantized, four_bits, normalized, branching]),
        *((make, "f16") for make in [convnet, projections]),
    ],
)
def test_a_refit_is_a_fresh_compile(make, precision, target, tmp_path):
    (old, inputs), (new, _) = make(1), make(2)
    model = build(old, target, tmp_path / "old.bin", precision=precision)
    expected = build(new, target, tmp_path / "fresh.bin", precision=precision)(*inputs)
    assert not np.allclose(model(*inputs), expected)
    onnx.save(new, tmp_path / "new.onnx")
    support.onnxc("refit", "old.bin", "new.onnx", "-o", "new.bin", cwd=tmp_path)
    assert_same(onnxc.load(tmp_path / "new.bin")(*inputs), expected)
    before = (tmp_path / "old.bin").read_bytes()
    model.refit(tmp_path / "new.onnx")
    assert_same(model(*inputs), expected)
    assert (tmp_path / "old.bin").read_bytes() == before


@pytest.mark.parametrize("seed", range(8))
def test_the_recipes_of_a_random_graph_give_its_weights(seed, tmp_path):
    graph = RandomGraph(seed).model
    graph.graph.initializer.append(numpy_helper.from_array(normal(2), "unused"))
    onnx.save(graph, tmp_path / "model.onnx")
    flags = ["--target", "host", *(["--precision", "f16", "--refittable"] if seed % 2 else [])]
    binary = compile_model(tmp_path / "model.onnx", tmp_path / "model.bin", *flags)
    support.onnxc("refit", binary, "model.onnx", "-o", "new.bin", cwd=tmp_path)
    assert (tmp_path / "new.bin").read_bytes() == binary.read_bytes()


def test_weights_that_are_larger_than_a_refit_s_buffers(tmp_path):
    text = """g (int64[2] at) => (y, z) { rows = Gather (table, at)
        both = Concat <axis = 1> (left, right)  y = MatMul (rows, both)
        z = MatMul (rows, last) }"""
    old = {name: normal(2048, 1601, seed=seed) for seed, name in enumerate(["left", "right"])}
    old |= {"table": normal(3301, 2048), "last": normal(2048, 3)}
    new = {name: -old[name] for name in ["table", "right", "last"]}
    for name, weights in {"old": old, "fresh": old | new}.items():
        onnx.save(parse(text, **weights), tmp_path / "model.onnx")
        compile_model(tmp_path / "model.onnx", tmp_path / f"{name}.bin", "--target", "host")
    np.savez(tmp_path / "new.npz", **new)
    support.onnxc("refit", "old.bin", "new.npz", "-o", "old.bin", cwd=tmp_path)
    at = np.array([0, 3300])
    for pair in zip(
        *(onnxc.load(tmp_path / f"{x}.bin")(at) for x in ["old", "fresh"]), strict=True
    ):
        assert_same(*pair)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The model.bin of convnet(1) in f16."""
    path = tmp_path_factory.mktemp("refit") / "model.bin"
    build(convnet(1)[0], output=path, precision="f16")
    return path


def test_files_as_they_are_saved(compiled, tmp_path):
    new, inputs = convnet(2)
    weights = weights_of(new)
    expected = build(new, precision="f16")(*inputs)
    odd = {"w": np.asfortranarray(weights["w"]), "head": weights["head"].astype(">f8")}
    np.savez(tmp_path / "plain.npz", **weights | {"norm.num_batches_tracked": np.array(9)})
    np.savez_compressed(tmp_path / "odd.npz", **weights | odd)
    save_safetensors(tmp_path / "model.safetensors", weights)
    typed = onnx.ModelProto.FromString(new.SerializeToString())
    for tensor in typed.graph.initializer:
        values = weights[tensor.name]
        tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, values.shape, values))
    onnx.save(typed, tmp_path / "typed.onnx")
    onnx.save(new, tmp_path / "external.onnx", save_as_external_data=True, location="data")
    files = ["plain.npz", "odd.npz", "model.safetensors", "typed.onnx", "external.onnx"]
    for given in [*(tmp_path / name for name in files), weights, weights | odd]:
        model = onnxc.load(compiled)
        model.refit(given)
        assert_same(model(*inputs), expected)
    for name in ["data", "external.onnx"]:
        result = support.onnxc(
            "refit", compiled, "external.onnx", "-o", name, status=1, cwd=tmp_path
        )
        assert "would replace" in result.stderr

    for name in files[:4]:
        whole = (tmp_path / name).read_bytes()
        for length in range(0, len(whole) - 8, len(whole) // 23):
            (tmp_path / "cut").write_bytes(whole[:length])
            with pytest.raises(onnxc.Error, match=r"cannot read .*cut"):
                model.refit(tmp_path / "cut")
    assert_same(model(*inputs), expected)


def test_some_weights_alone(compiled):
    other, inputs = convnet(2)
    weights, model, changed = weights_of(other), onnxc.load(compiled), {}
    for names in [["shift", "mean"], ["w", "gamma"]]:
        changed |= {name: weights[name] for name in names}
        model.refit({name: weights[name] for name in names})
    # It takes the gamma of the refit before.
    changed["w"] = normal(8, 3, 3, 3, seed=7).astype(ml_dtypes.bfloat16)
    model.refit({"w": changed["w"]})
    changed["w"] = changed["w"].astype(np.float32)
    assert_same(model(*inputs), build(convnet(1, **changed)[0], precision="f16")(*inputs))


def test_one_of_the_merged_projections_by_its_layers_name(target):
    key = normal(48, 32, seed=99, scale=0.1)
    old, inputs = projections(1)
    model = build(old, target, precision="f16")
    model.refit({"wrapper.layers.0.k_proj.weight": key.T})
    assert_same(model(*inputs), build(projections(1, k=key)[0], target, precision="f16")(*inputs))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"heads": normal(8, 512)}, 'no weight "heads"'),
        ({"module.head": normal(8, 512)}, 'did you mean "head"'),
        ({"head": normal(512, 8)}, r'"head" has the shape \[512, 8\].* needs \[8, 512\]'),
        ({"head": np.ones((8, 512), np.int32)}, '"head" has type int32'),
        ({"head": np.full((8, 512), 1e300)}, '"head" .* does not fit float32'),
        ({"gamma": normal(8)}, '"gamma" is folded together with "w"'),
        ({"head": normal(8, 512, scale=1e6)}, '"head" cannot take .* magnitude'),
        ({"head": normal(8, 512, scale=1e-7)}, '"head" cannot take .* magnitude'),
        ({"w": normal(8, 3, 3, 3), "var": -np.ones(8)}, '"var".* cannot take'),
    ],
)
def test_what_is_refused_changes_nothing(wrong, message, compiled, tmp_path):
    model, inputs = onnxc.load(compiled), convnet(1)[1]
    before, given = model(*inputs), {"shift": normal(8, seed=5)} | wrong
    with pytest.raises(onnxc.Error, match=message):
        model.refit(given)
    assert_same(model(*inputs), before)
    np.savez(tmp_path / "wrong.npz", **given)
    (tmp_path / "new.bin").write_text("earlier")
    support.onnxc("refit", compiled, "wrong.npz", "-o", "new.bin", status=1, cwd=tmp_path)
    assert (tmp_path / "new.bin").read_text() == "earlier"


def test_another_graph_is_refused(compiled, tmp_path):
    other = convnet(2)[0]
    other.graph.node[1].attribute.append(helper.make_attribute("epsilon", 0.5))
    onnx.save(other, tmp_path / "other.onnx")
    with pytest.raises(onnxc.Error, match="not those that were compiled"):
        onnxc.load(compiled).refit(tmp_path / "other.onnx")


AFFINE = "g (float[4, 8] x) => (y) { m = Mul (x, a)  t = Tanh (m)  y = Add (t, b) }"


@pytest.mark.parametrize(
    ("old", "message"),
    [
        ({"a": np.ones(8, np.float32), "b": normal(8)}, '"a" cannot .* compiled into'),
        ({"a": normal(8), "b": normal(8)}, '"a", "b" cannot .* merged'),
    ],
)
def test_uniform_and_equal_weights_need_the_flag(old, message):
    new, x = {"a": normal(8, seed=1), "b": normal(8, seed=2)}, normal(4, 8)
    model = build(parse(AFFINE, **old))
    model.refit(old)
    with pytest.raises(onnxc.Error, match=message + "(.|\n)*--refittable"):
        model.refit(new)
    model = build(parse(AFFINE, **old), refittable=True)
    model.refit(new)
    np.testing.assert_allclose(model(x), reference(parse(AFFINE, **new), [x])[0], atol=1e-5)


def test_floats_are_fixed_only_if_they_give_a_size():
    text = """g (float[2, 4] x) => (y) {
        m = Mul (w, x)  shape = Cast <to = 7> (sizes)  y = Reshape (m, shape) }"""
    model = build(parse(text, w=np.float32([1, 2, 3, 4]), sizes=np.float32([4, 2])))
    model.refit({"w": np.float32([5, 6, 7, 8])})
    assert model(np.ones((2, 4), np.float32)).tolist() == [[5, 6], [7, 8]] * 2
    with pytest.raises(onnxc.Error, match='"sizes" cannot'):
        model.refit({"sizes": np.float32([1, 8])})


def test_an_initializer_that_is_an_input(tmp_path):
    text = "g (float[4] x, float gain) => (y) { m = Mul (x, gain)  y = Add (m, b) }"
    onnx.save(parse(text, gain=np.float32(1), b=normal(4)), tmp_path / "model.onnx")
    result = support.onnxc("model.onnx", "-o", "model.bin", "--target", "host", cwd=tmp_path)
    assert '"gain" has an initializer' in result.stderr
    model, x = onnxc.load(tmp_path / "model.bin"), normal(4, seed=1)
    model.refit({"gain": 3.0})
    assert_same(model(x), x * np.float32(3) + normal(4))


def test_the_list_of_weights(tmp_path):
    onnx.save(projections(1)[0], tmp_path / "model.onnx")
    binary = compile_model(tmp_path / "model.onnx", tmp_path / "model.bin", "--target", "host")
    lines = support.onnxc("refit", binary, "--list").stdout.splitlines()
    rows = {line.split()[0]: line for line in lines}
    assert "float32[48, 32]" in rows["q"] and "wrapper.layers.0.q_proj.weight" in rows["q"]
    assert "compiled in" in rows["scale"]
    support.onnxc("refit", binary, status=2)


def test_a_released_file_is_refitted_only_if_it_has_recipes(tmp_path):
    released = ROOT / "test/e2e/released"
    for binary in [*released.rglob("host.bin"), *released.rglob("sm_75.bin")]:
        assert "compile it again" in support.onnxc("refit", binary, "--list", status=1).stderr
    folder = released / "version2"
    support.onnxc("refit", folder / "portable.bin", folder / "model.onnx", "-o", tmp_path / "m.bin")


def twice(table, head="head", **metadata):
    """An embedding, and a MatMul with its transposed copy, in the module `head`."""
    text = """g (int64[3] at) => (y) { rows = Gather (table, at)  y = MatMul (rows, copy) }"""
    model = parse(text, table=table, copy=np.ascontiguousarray(table.T))
    model.graph.node[1].name = f"/{head}/MatMul"
    model.graph.node[0].input[0] = model.graph.initializer[0].name = "embed.weight"
    value = model.graph.value_info.add(name="copy")
    for key, entry in metadata.items():
        value.metadata_props.add(key=f"pkg.onnxscript.optimizer.{key}", value=entry)
    return model


@pytest.mark.parametrize(
    ("head", "name"), [("head", "embed.weight"), ("head", "head.weight"), ("embed", "embed.weight")]
)
def test_a_weight_that_the_exporter_copied_changes_in_both_places(head, name, target):
    at, new = np.array([5, 1, 700]), normal(800, 8, seed=1)
    model = build(twice(normal(800, 8), head), target)
    model.refit({name: new})
    np.testing.assert_array_equal(model(at), build(twice(new, head), target)(at))


def test_a_weight_that_the_exporter_scaled_has_no_second_name(target):
    model = build(twice(normal(800, 8), folded_from="['head.weight', 'mul']"), target)
    with pytest.raises(onnxc.Error, match=r'no weight "head\.weight"'):
        model.refit({"head.weight": normal(800, 8)})


def test_an_adapter_is_refused_where_the_exporter_folded_a_norm(target, tmp_path):
    base, _ = projections(1)
    rule = {"key": "pkg.onnxscript.rewriter.rule_name", "value": "FuseBatchNormIntoGemm"}
    base.graph.node[0].metadata_props.add(**rule)
    write_adapter(tmp_path)
    with pytest.raises(onnxc.Error, match="folded a BatchNorm"):
        build(base, target).refit(tmp_path)


def from_torchscript(table, scale=1):
    """What that exporter writes for a Linear that multiplies by `weight * scale`."""
    model = parse("g (float[2, 8] x) => (y) { y = MatMul (x, w) }", w=table.T * np.float32(scale))
    model.graph.node[0].name = "/layers.0/q_proj/MatMul"
    model.graph.node[0].input[1] = model.graph.initializer[0].name = "onnx::MatMul_7"
    return model


def test_a_name_that_the_exporter_does_not_vouch_for_needs_the_checkpoint_first(tmp_path):
    name, x = "layers.0.q_proj.weight", normal(2, 8)
    old, new = normal(5, 8, seed=1), normal(5, 8, seed=2)
    model, expected = build(from_torchscript(old), output=tmp_path / "m.bin"), x @ new.T
    with pytest.raises(onnxc.Error, match=r"left no trace(.|\n)*first give the checkpoint"):
        model.refit({name: new})
    model.refit({name: old})
    model.refit({name: new})
    np.testing.assert_allclose(model(x), expected, atol=1e-5)

    np.savez(tmp_path / "old.npz", **{name: old})
    np.savez(tmp_path / "new.npz", **{name: new})
    assert "not proved" in support.onnxc("refit", "m.bin", "--list", cwd=tmp_path).stdout
    support.onnxc("refit", "m.bin", "new.npz", "-o", "m.bin", status=1, cwd=tmp_path)
    for files in ["old.npz", "new.npz"], ["new.npz"]:
        support.onnxc("refit", "m.bin", *files, "-o", "m.bin", cwd=tmp_path)
        np.testing.assert_allclose(onnxc.load(tmp_path / "m.bin")(x), expected, atol=1e-5)


def without_names(producer):
    """A convolution into which an exporter may have folded a BatchNorm."""
    text = "g (float[1, 2, 3, 3] x) => (y) { t = Conv (x, w, b) y = Reshape (t, t7) }"
    weights = {"0.weight": normal(4, 2, 3, 3), "0.bias": normal(4), "t7": np.array([2, 2])}
    model = parse(text, **weights)
    model.graph.node[0].input[1:] = ["0.weight", "0.bias"]
    model.producer_name, model.producer_version = producer, "2.9"
    return model, weights


@pytest.mark.parametrize(("producer", "count"), [("pytorch", 1), ("pytorch", 3), ("", 3)])
def test_an_export_s_own_initializers_prove_no_name(producer, count):
    exported, own = without_names(producer)
    model = build(exported)
    with contextlib.suppress(onnxc.Error):
        model.refit(dict(list(own.items())[:count]))
    with pytest.raises(onnxc.Error, match=r"no trace .* BatchNorm"):
        model.refit({"0.weight": normal(4, 2, 3, 3, seed=1)})


def test_a_checkpoint_proves_the_names_of_a_file_from_no_known_exporter():
    exported, own = without_names("")
    model, x = build(exported), normal(1, 2, 3, 3)
    before = model(x)
    model.refit({"0.weight": own["0.weight"]})
    model.refit({name: 2 * own[name] for name in ("0.weight", "0.bias")})
    np.testing.assert_array_equal(model(x), 2 * before)


def test_a_weight_that_torchscript_scaled_is_refused(tmp_path):
    name, old = "layers.0.q_proj.weight", normal(5, 8)
    model = build(from_torchscript(old, scale=0.25))
    write_adapter(tmp_path)
    adapter = {"lora_A": normal(2, 8), "lora_B": normal(5, 2)}
    adapter = {f"base_model.model.layers.0.q_proj.{k}.weight": x for k, x in adapter.items()}
    save_safetensors(tmp_path / "adapter_model.safetensors", adapter)
    for given in {name: old}, tmp_path:
        with pytest.raises(onnxc.Error, match="left no trace"):
            model.refit(given)
    # Zeros are what they were under any scale.
    model = build(from_torchscript(0 * old), refittable=True)
    model.refit({name: 0 * old})
    with pytest.raises(onnxc.Error, match="left no trace"):
        model.refit({name: old})


def write_adapter(folder, **config):
    """Gives up * down for each weight, as the model has it."""
    tensors, products = {}, {}
    for seed, name in enumerate("qv"):
        down, up = normal(4, 48, seed=seed, scale=0.1), normal(32, 4, seed=seed, scale=0.1)
        layer = f"base_model.model.layers.0.{name}_proj"
        tensors |= {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up}
        products[name] = (up @ down).T
    save_safetensors(folder / "adapter_model.safetensors", tensors)
    plain = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "use_dora": False, "revision": None}
    plain |= {"init_lora_weights": True, "alpha_pattern": {}, "layer_replication": None}
    (folder / "adapter_config.json").write_text(json.dumps(plain | config, indent=2))
    return products


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("f16", 1e-2)])
def test_lora(precision, tolerance, target, tmp_path):
    base, inputs = projections(1)
    weights = weights_of(base)
    np.savez(tmp_path / "base.npz", **weights)
    model = build(base, target, precision=precision)
    for config, scales, files in [
        ({}, {"q": 2, "v": 2}, [tmp_path]),
        (
            {"use_rslora": True, "alpha_pattern": {"v_proj": 2}},
            {"q": 4, "v": 1},
            [tmp_path / "base.npz", tmp_path / "adapter_model.safetensors"],
        ),
    ]:
        products = write_adapter(tmp_path, **config)
        merged = {name: weights[name] + scales[name] * products[name] for name in products}
        model.refit(*files)
        expected = reference(projections(1, **merged)[0], inputs)[0]
        np.testing.assert_allclose(model(*inputs), expected, atol=tolerance)
    for config in [{"use_dora": True}, {"init_lora_weights": "pissa"}, {"peft_type": "ADALORA"}]:
        write_adapter(tmp_path, **config)
        with pytest.raises(onnxc.Error, match=r"use_dora|pissa|ADALORA"):
            model.refit(tmp_path)
    (tmp_path / "adapter_config.json").unlink()
    with pytest.raises(onnxc.Error, match=r"adapter_config\.json"):
        model.refit(tmp_path)


def test_eight_threads_see_the_old_result_or_the_new(target):
    (first, inputs), (second, _) = convnet(1), convnet(2)
    model, weights = build(first, target), [weights_of(first), weights_of(second)]
    results = {model(*inputs).tobytes(), build(second, target)(*inputs).tobytes()}
    done, ran = threading.Event(), threading.Event()

    def run():
        seen = set()
        while not done.is_set():
            seen.add(model(*inputs).tobytes())
            ran.set()
        return seen

    with ThreadPoolExecutor(8) as pool:
        threads = [pool.submit(run) for _ in range(8)]
        try:
            for number in range(100):
                model.refit(weights[1 - number % 2])
                ran.clear()
                assert ran.wait(60)
        finally:
            done.set()
        assert set().union(*(thread.result() for thread in threads)) == results


def test_the_c_api_refuses_bad_arguments(compiled):
    library, model = ctypes.CDLL(str(BUILD / "lib/libonnxc_runtime.so")), ctypes.c_void_p()
    assert library.onnxc_model_load(bytes(compiled), -1, ctypes.byref(model)) == 0
    one, paths = ctypes.c_size_t(1), ctypes.c_char_p * 1
    assert library.onnxc_model_refit(None, paths(b"x"), one) == 1
    assert library.onnxc_model_refit(model, None, one) == 1
    assert library.onnxc_model_refit(model, paths(None), one) == 1
    assert library.onnxc_model_refit(model, paths(bytes(compiled) + b".absent"), one) == 2
    assert library.onnxc_model_refit_tensors(model, paths(b"w"), None, one) == 1
    library.onnxc_model_destroy(model)


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    write_example(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("refit.md", "python")), {})


def test_the_manual_s_commands_run(tmp_path):
    base, tuned = projections(1)[0], projections(2)[0]
    build(base, output=tmp_path / "model.bin")
    onnx.save(tuned, tmp_path / "finetuned.onnx")
    np.savez(tmp_path / "head.npz", v=weights_of(tuned)["v"])
    save_safetensors(tmp_path / "base.safetensors", weights_of(base))
    (tmp_path / "my-adapter").mkdir()
    write_adapter(tmp_path / "my-adapter")
    for line in blocks("refit.md", "sh")[0].splitlines():
        support.onnxc(*line.split()[1:], cwd=tmp_path)
    assert (tmp_path / "new.bin").read_bytes() != (tmp_path / "model.bin").read_bytes()

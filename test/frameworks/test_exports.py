"""A refit from a checkpoint, of what PyTorch's exporters really write, is right or refused."""

import onnx
import onnxc
import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
BOTH = pytest.mark.parametrize("dynamo", [False, True])
TOKENS, IMAGE = torch.linspace(-1, 1, 48).view(2, 3, 8), torch.linspace(-1, 1, 50).view(1, 2, 5, 5)


class Scaled(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x, self.weight * 0.25, self.bias)


class Rectified(nn.Linear):
    def forward(self, x):
        return x @ self.weight.sqrt() + self.bias

    def reset_parameters(self):
        super().reset_parameters()
        self.weight.data.abs_()


class ReadTwice(nn.Module):
    def __init__(self, *_):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8))

    def forward(self, x):
        return (x * self.weight).tanh() * (1 + self.weight)


def export(net, x, folder, edit=None, **options):
    torch.onnx.export(net.eval(), (x,), folder / "model.onnx", verbose=False, **options)
    model = onnx.load(folder / "model.onnx")
    if edit:
        edit(model.graph)
    return onnxc.compile(model, target="host")


def assert_is(model, net, x):
    result = torch.from_numpy(model(x.numpy()))
    torch.testing.assert_close(result, net.eval()(x).detach(), atol=1e-5, rtol=1e-4)


@BOTH
def test_a_plain_linear_takes_a_checkpoint(dynamo, tmp_path):
    old, new = (nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 4)) for _ in range(2))
    model = export(old, TOKENS, tmp_path, dynamo=dynamo)
    if not dynamo:
        model.refit(old.state_dict())
    model.refit(new.state_dict())
    assert_is(model, new, TOKENS)


@BOTH
@pytest.mark.parametrize("layer", [Scaled, Rectified, ReadTwice])
def test_a_weight_that_the_exporter_computed_with(layer, dynamo, tmp_path):
    old, new = (nn.Sequential(layer(8, 8)) for _ in range(2))
    model = export(old, TOKENS, tmp_path, dynamo=dynamo)
    with pytest.raises(onnxc.Error, match="exporter"):
        model.refit(old.state_dict())
        model.refit(new.state_dict())
    assert_is(model, old, TOKENS)


@BOTH
def test_equal_parameters_that_the_exporter_stored_once(dynamo, tmp_path):
    net = nn.Sequential(nn.LayerNorm(8), nn.Tanh(), nn.LayerNorm(8))
    net[2].weight.data.copy_(net[0].weight.data.normal_())
    model = export(net, TOKENS, tmp_path, dynamo=dynamo)
    with pytest.raises(onnxc.Error, match="as one, since they were equal"):
        model.refit({"0.weight": torch.randn(8)})


def normalized(bias):
    net = nn.Sequential(nn.Conv2d(2, 4, 3, bias=bias), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1))
    for tensor in net[1].weight, net[1].bias, net[1].running_mean, net[1].running_var:
        tensor.data.uniform_(0.5, 2)
    return net


def drop_the_nodes_metadata(graph):
    for node in graph.node:
        del node.metadata_props[:]


def drop_all_metadata(graph):
    drop_the_nodes_metadata(graph)
    del graph.value_info[:]


def drop_all_names(graph):
    drop_all_metadata(graph)
    names = {node.output[0]: f"t{number}" for number, node in enumerate(graph.node)}
    graph.output[0].name = names[graph.output[0].name]
    for node in graph.node:
        node.name = ""
        for values in node.input, node.output:
            values[:] = [names.get(name, name) for name in values]


@pytest.mark.parametrize(
    ("dynamo", "bias", "edit"),
    [
        (False, True, None),
        (True, True, None),
        (True, True, drop_the_nodes_metadata),
        (True, False, drop_all_metadata),
        (True, True, drop_all_metadata),
    ],
)
def test_a_convolution_that_took_in_a_batch_norm(dynamo, bias, edit, tmp_path):
    old, new = normalized(bias), normalized(bias)
    model = export(old, IMAGE, tmp_path, edit, dynamo=dynamo)
    for given in new.state_dict(), {"0.weight": new[0].weight}, {"1.bias": new[1].bias}:
        with pytest.raises(onnxc.Error, match=r"folded .* BatchNorm"):
            model.refit(given)
    old[2] = new[2]
    model.refit({"2.weight": new[2].weight, "2.bias": new[2].bias})
    assert_is(model, old, IMAGE)


def test_without_any_sign_of_a_batch_norm_only_an_export_is_taken(tmp_path):
    old, new = normalized(bias=True), normalized(bias=True)
    model = export(old, IMAGE, tmp_path, drop_all_names)
    # The export has the compiled values, folded or not.
    exported = onnx.load(tmp_path / "model.onnx")
    drop_all_names(exported.graph)
    onnx.save(exported, tmp_path / "same.onnx")
    model.refit(tmp_path / "same.onnx")
    for net, name in (old, "0.weight"), (new, "0.weight"), (new, "0.bias"), (new, "2.weight"):
        with pytest.raises(onnxc.Error, match=r"no trace .* BatchNorm"):
            model.refit({name: net.state_dict()[name]})
    own = {x.name: onnx.numpy_helper.to_array(x) for x in exported.graph.initializer}
    with pytest.raises(onnxc.Error, match=r"no trace .* BatchNorm"):
        model.refit(own)
    export(new, IMAGE, tmp_path)
    exported = onnx.load(tmp_path / "model.onnx")
    drop_all_names(exported.graph)
    onnx.save(exported, tmp_path / "new.onnx")
    model.refit(tmp_path / "new.onnx")
    assert_is(model, new, IMAGE)


@pytest.mark.parametrize("words", [16, 2048])
def test_a_tied_embedding_goes_by_either_name(words, tmp_path):
    def tied():
        net = nn.Sequential(nn.Embedding(words, 8), nn.Tanh(), nn.Linear(8, words, bias=False))
        net[2].weight = net[0].weight
        return net

    tokens = torch.tensor([[3, 1, 4]])
    model = export(tied(), tokens, tmp_path)
    for names in ["0.weight"], ["2.weight"], ["0.weight", "2.weight"]:
        new = tied()
        model.refit(dict.fromkeys(names, new[0].weight))
        assert_is(model, new, tokens)
    with pytest.raises(onnxc.Error, match=r"ties .* other values"):
        model.refit({"0.weight": tied()[0].weight, "2.weight": tied()[0].weight})


def test_an_export_s_own_initializers_are_taken_by_name(tmp_path):
    model, new = export(normalized(bias=False), IMAGE, tmp_path), normalized(bias=False)
    export(new, IMAGE, tmp_path)
    weights = onnx.load(tmp_path / "model.onnx").graph.initializer
    model.refit({weight.name: onnx.numpy_helper.to_array(weight) for weight in weights})
    assert_is(model, new, IMAGE)


@pytest.mark.parametrize(
    "options", [{"optimize": False}, {"dynamo": False, "do_constant_folding": False}]
)
def test_an_export_without_folding_takes_any_checkpoint(options, tmp_path):
    old, new = (nn.Sequential(normalized(bias=False), Scaled(3, 3)) for _ in range(2))
    model = export(old, IMAGE, tmp_path, **options)
    model.refit(new.state_dict())
    assert_is(model, new, IMAGE)

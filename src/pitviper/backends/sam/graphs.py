"""SAM 2.1 tiny (Ravi et al., 2024) as four ONNX graphs for a small square crop, built from its published weights.

The weights are used as they are; only the sizes change. For a crop of S pixels there are G x G tokens, G = S / 16.

Tokens are kept in Z-order, not row by row: the four cells that one coarser cell covers are always neighbours.
Hiera's windows, its pooling and the decoder's upscaling then all become plain reshapes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper

from pitviper.geometry import Floats, Indices

Weights = Callable[[str], Floats]
"""Gives a tensor by its name in the published file."""
Affine = tuple[Floats, Floats]
"""An (inputs, outputs) matrix and its bias."""

WIDTH, MEMORY_WIDTH = 256, 64
BLOCKS_BY_STAGE = (1, 2, 7, 2)
MEMORY_LAYERS, DECODER_LAYERS, DECODER_HEADS, MASKS = 4, 2, 8, 4
POINTER_AGES = 15
"""SAM divides an object pointer's age by this."""
IMAGENET_MEAN, IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
INT8_LIMIT = 64
"""Weights stay within this, so that AVX2's 16-bit sums of two products cannot overflow."""
FUSED = "com.microsoft"


class _Builder:
    """Collects one graph. A tensor is its name; any other argument of an operator becomes a constant."""

    def __init__(self, weights: Weights, int8: bool) -> None:
        self.weights, self.int8 = weights, int8
        self._graph = helper.make_graph([], "sam", [], [])

    def input(self, name: str, shape: Sequence[int | str], kind: int = TensorProto.FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def op(self, kind: str, *inputs: ArrayLike, **attributes: Any) -> str:
        output = f"{kind}{len(self._graph.node)}"
        names = [one if isinstance(one, str) else self._constant(np.asarray(one)) for one in inputs]
        self._graph.node.append(helper.make_node(kind, names, [output], output, **attributes))
        return output

    def _constant(self, value: NDArray[Any]) -> str:
        name = f"constant{len(self._graph.initializer)}"
        plain = value.astype(np.float32) if value.dtype.kind == "f" else value
        self._graph.initializer.append(numpy_helper.from_array(plain, name))
        return name

    def finish(self, **outputs: str) -> ModelProto:
        for name, value in outputs.items():
            self._graph.node.append(helper.make_node("Identity", [value], [name]))
            self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)]
        return helper.make_model(self._graph, opset_imports=versions, ir_version=8)

    def add(self, first: ArrayLike, second: ArrayLike) -> str:
        return self.op("Add", first, second)

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, np.array(shape, np.int64))

    def take(self, x: str, indices: ArrayLike, axis: int) -> str:
        return self.op("Gather", x, np.array(indices, np.int64), axis=axis)

    def gelu(self, x: str) -> str:
        return self.op("Gelu", x, domain=FUSED)

    def affine(self, name: str) -> Affine:
        """Of a linear layer or a 1x1 convolution."""
        weight = self.weights(f"{name}.weight")
        return weight.reshape(len(weight), -1).T, self.weights(f"{name}.bias")

    def linear(self, x: str, layer: str | Affine, exact: bool = False) -> str:
        """In int8, with a scale for each output, unless it must be `exact`. Inputs are quantised as they come."""
        matrix, bias = self.affine(layer) if isinstance(layer, str) else layer
        if exact or not self.int8:
            return self.add(self.op("MatMul", x, matrix), bias)
        scales = np.maximum(np.abs(matrix).max(0), 1e-12) / INT8_LIMIT
        rounded = np.rint(matrix / scales).astype(np.int8)
        return self.op("DynamicQuantizeMatMul", x, rounded, scales, "", bias, domain=FUSED)

    def norm(self, x: str, name: str, epsilon: float = 1e-5) -> str:
        scale, bias = self.weights(f"{name}.weight"), self.weights(f"{name}.bias")
        return self.op("LayerNormalization", x, scale, bias, epsilon=epsilon)

    def mlp(self, x: str, name: str) -> str:
        """Three layers, for one token."""
        for layer in ("proj_in", "layers.0"):
            x = self.op("Relu", self.linear(x, f"{name}.{layer}", exact=True))
        return self.linear(x, f"{name}.proj_out", exact=True)

    def attention(self, query: str, key: str, value: str, heads: int) -> str:
        """Over (batch, tokens, channels)."""
        return self.op("MultiHeadAttention", query, key, value, num_heads=heads, domain=FUSED)


def _chain(first: Affine, second: Affine) -> Affine:
    """Two linear layers in a row, as one. In float32, the product's rounding would depend on BLAS's threads."""
    exact = second[0].astype(np.float64)
    return (first[0] @ exact).astype(np.float32), (first[1] @ exact + second[1]).astype(np.float32)


def z_order(side: int, levels: int) -> Indices:
    """For each token in Z-order, its index row by row. `levels` halvings of the grid are kept together."""
    cells = np.arange(side * side).reshape(side >> levels, *[2] * levels, side >> levels, *[2] * levels)
    return cells.transpose([axis for level in range(levels + 1) for axis in (level, level + levels + 1)]).ravel()


def _cells(grid: int) -> tuple[Indices, Indices]:
    """The row and the column of each of the G x G tokens."""
    return np.divmod(z_order(grid, 1), grid)


def image_encoder(weights: Weights, size: int, int8: bool) -> ModelProto:
    """Hiera and its feature pyramid.

    Takes `crop`, (S, S, 3) BGR bytes. Gives `features`, (1, G G, 256), and the same `without_memory`, for a prompted
    frame; and the decoder's skip connections, `fine`, (1, 4 G G, 64), and `finest`, (1, 16 G G, 32).
    """
    net, name, side = _Builder(weights, int8), "vision_encoder.backbone", size // 4
    x = net.op("Cast", net.input("crop", (size, size, 3), TensorProto.UINT8), to=TensorProto.FLOAT)
    x = net.reshape(net.op("Transpose", x, perm=(2, 0, 1)), 1, 3, size, size)
    x = net.op("Sub", x, 255 * IMAGENET_MEAN[::-1, None, None])
    kernel = weights(f"{name}.patch_embed.projection.weight") / (255 * IMAGENET_STD[:, None, None])
    x = net.op("Conv", x, kernel[:, ::-1], weights(f"{name}.patch_embed.projection.bias"), strides=(4, 4), pads=[3] * 4)
    x = net.take(net.op("Transpose", net.reshape(x, -1, side * side), perm=(1, 0)), z_order(side, 3), 0)
    stretch = _bicubic(7, side)
    background = stretch @ weights(f"{name}.pos_embed")[0] @ stretch.T
    positions = background + np.tile(weights(f"{name}.pos_embed_window")[0], (side // 8, side // 8))
    x = net.add(x, positions.reshape(-1, side * side).T[z_order(side, 3)])

    stages, number = [], 0
    for stage, blocks in enumerate(BLOCKS_BY_STAGE):
        for block in range(blocks):
            # The first four blocks attend within 32 pixels.
            # Later ones see the whole crop, as their windows do up to 224.
            windows = (size // 32) ** 2 if number < 4 else 1
            x = _hiera_block(net, x, f"{name}.blocks.{number}", windows, 2**stage, pools=stage > 0 and block == 0)
            number += 1
        stages.append(x)

    neck = [net.affine(f"vision_encoder.neck.convs.{3 - stage}") for stage in range(4)]
    coarse = net.reshape(net.linear(stages[3], neck[3], exact=True), -1, 1, WIDTH)
    lateral = net.reshape(net.linear(stages[2], neck[2], exact=True), -1, 4, WIDTH)
    features = net.reshape(net.add(lateral, coarse), 1, -1, WIDTH)
    fine = net.linear(stages[1], _chain(neck[1], net.affine("mask_decoder.conv_s1")), exact=True)
    finest = net.linear(stages[0], _chain(neck[0], net.affine("mask_decoder.conv_s0")), exact=True)
    return net.finish(
        features=features,
        without_memory=net.add(features, weights("no_memory_embedding")),
        fine=net.reshape(fine, 1, -1, 64),
        finest=net.reshape(finest, 1, -1, 32),
    )


def _hiera_block(net: _Builder, x: str, name: str, windows: int, heads: int, pools: bool) -> str:
    """A block that `pools` halves the grid and doubles the channels."""
    matrix, bias = net.affine(f"{name}.attn.qkv")
    inputs, width = len(matrix), len(bias) // 3

    def pooled(tokens: str) -> str:
        maxima = net.op("ReduceMax", net.reshape(tokens, -1, 4, width), axes=[1], keepdims=0)
        return net.reshape(maxima, windows, -1, width)

    x = net.reshape(x, windows, -1, inputs)
    normed = net.norm(x, f"{name}.layer_norm1", 1e-6)
    query, key, value = (net.linear(normed, part) for part in zip(np.hsplit(matrix, 3), np.split(bias, 3), strict=True))
    if pools:
        x, query = pooled(net.linear(normed, f"{name}.proj")), pooled(query)
    x = net.add(x, net.linear(net.attention(query, key, value, heads), f"{name}.attn.proj"))
    hidden = net.gelu(net.linear(net.norm(x, f"{name}.layer_norm2", 1e-6), f"{name}.mlp.proj_in"))
    return net.add(x, net.linear(hidden, f"{name}.mlp.proj_out"))


def _bicubic(inputs: int, outputs: int) -> Floats:
    """The (outputs, inputs) matrix that resamples a line with Keys' cubic kernel, a = -0.75, as PyTorch does."""
    source = (np.arange(outputs)[:, None] + 0.5) * inputs / outputs - 0.5
    taps = np.floor(source) + np.arange(-1, 3)
    far = np.abs(source - taps)
    shares = np.where(far <= 1, (1.25 * far - 2.25) * far**2 + 1, -0.75 * (far - 1) * (far - 2) ** 2)
    return np.asarray((shares[..., None] * np.eye(inputs)[taps.clip(0, inputs - 1).astype(int)]).sum(1))


def _sine_positions(grid: int, width: int) -> Floats:
    """(G G, width): DETR's encoding of each token's row, and then its column."""
    periods = 10000 ** (np.arange(width // 2) // 2 * 4 / width)
    quarter_turns = np.arange(width // 2) % 2 * np.pi / 2
    return np.hstack(
        [np.sin((line[:, None] + 1) / grid * 2 * np.pi / periods + quarter_turns) for line in _cells(grid)]
    )


def memory_attention(weights: Weights, size: int, int8: bool) -> ModelProto:
    """Conditions a crop's `features` on what is remembered of the target, and gives them as `conditioned`.

    Takes `memories`, (M, G G, 64), with their `slots`: 0 for the newest, up to 5, and 6 for a prompted frame.
    Takes object `pointers`, (P, 256), with their `ages`, counted in memories.
    """
    net, grid = _Builder(weights, int8), size // 16
    x = net.add(net.input("features", (1, grid**2, WIDTH)), 0.1 * _sine_positions(grid, WIDTH))
    memories = net.input("memories", ("M", grid**2, MEMORY_WIDTH))
    slots = net.input("slots", ("M",), TensorProto.INT64)
    positions = weights("memory_temporal_positional_encoding")[:, 0] + _sine_positions(grid, MEMORY_WIDTH)
    placed_memories = net.add(memories, net.op("Gather", positions, slots))

    pointers = net.reshape(net.input("pointers", ("P", WIDTH)), -1, WIDTH // MEMORY_WIDTH, MEMORY_WIDTH)
    rates = np.tile(10000 ** (np.arange(WIDTH // 2) // 2 * -4 / WIDTH), 2) / POINTER_AGES
    angles = net.op("Mul", net.reshape(net.input("ages", ("P",)), -1, 1, 1), rates)
    ages = net.op("Sin", net.add(angles, np.repeat([0, np.pi / 2], WIDTH // 2)))
    placed_pointers = net.add(pointers, net.linear(ages, "temporal_positional_encoding_projection_layer", exact=True))

    rows, columns = _cells(grid)
    frequencies = 10000 ** (-np.arange(WIDTH // 4) * 4 / WIDTH)
    turns = np.hstack([np.outer(columns, frequencies), np.outer(rows, frequencies)])

    def rotated(tokens: str) -> str:
        """Rotary position embedding."""
        return net.op("RotaryEmbedding", tokens, [0], np.cos(turns), np.sin(turns), interleaved=1, domain=FUSED)

    def joined(spatial: str, pointed: str, width: int) -> str:
        return net.op("Concat", net.reshape(spatial, 1, -1, width), net.reshape(pointed, 1, -1, width), axis=1)

    def attend(query: str, key: str, value: str) -> str:
        scores = net.op("FusedMatMul", query, key, transB=1, alpha=WIDTH**-0.5, domain=FUSED)
        return net.op("MatMul", net.op("Softmax", scores, axis=-1), value)

    values = joined(memories, pointers, MEMORY_WIDTH)
    for number in range(MEMORY_LAYERS):
        name = f"memory_attention.layers.{number}"
        # With one head, the value and output projections are one matrix, which can follow the attention.
        own, cross = f"{name}.self_attn", f"{name}.cross_attn_image"
        own_out, cross_out = (_chain(net.affine(f"{one}.v_proj"), net.affine(f"{one}.o_proj")) for one in (own, cross))

        normed = net.norm(x, f"{name}.layer_norm1")
        query, key = (rotated(net.linear(normed, f"{own}.{part}_proj")) for part in "qk")
        x = net.add(x, net.linear(attend(query, key, normed), own_out))

        query = rotated(net.linear(net.norm(x, f"{name}.layer_norm2"), f"{cross}.q_proj"))
        spatial, pointed = (
            net.linear(one, f"{cross}.k_proj", exact=True) for one in (placed_memories, placed_pointers)
        )
        x = net.add(
            x, net.linear(attend(query, joined(rotated(spatial), pointed, WIDTH), values), cross_out, exact=True)
        )

        hidden = net.op("Relu", net.linear(net.norm(x, f"{name}.layer_norm3"), f"{name}.linear1"))
        x = net.add(x, net.linear(hidden, f"{name}.linear2"))
    return net.finish(conditioned=net.norm(x, "memory_attention.layer_norm"))


def mask_decoder(weights: Weights, size: int) -> ModelProto:
    """The prompt encoder and the two-way transformer. It is small and sensitive, so it is never int8.

    Takes `conditioned`, `fine` and `finest`; and `points`, (N, 2), as shares of the crop, with `labels`: -1 for
    padding, 0 off the target, 1 on it, 2 and 3 for a box's corners. Gives four `masks` as logits, (4, S / 4, S / 4),
    with their predicted IoU, `quality`, and `pointers`; and the logit of the target's `presence`.
    """
    net, grid, name = _Builder(weights, int8=False), size // 16, "mask_decoder"
    points, labels = net.input("points", ("N", 2)), net.add(net.input("labels", ("N",), TensorProto.INT64), 1)
    waves = 2 * np.pi * np.tile(weights("prompt_encoder.shared_embedding.positional_embedding"), 2)
    cosines = np.repeat([0, np.pi / 2], WIDTH // 2)
    places = net.op("Sin", net.linear(points, (2 * waves, cosines - waves.sum(0))))
    places = net.op("Mul", places, net.op("Gather", [[0.0], [1.0], [1.0], [1.0], [1.0]], labels))
    kinds = np.vstack([weights(f"prompt_encoder.{one}.weight") for one in ("not_a_point_embed", "point_embed")])
    outputs = np.vstack([weights(f"{name}.{one}.weight") for one in ("obj_score_token", "iou_token", "mask_tokens")])
    prompts = net.op("Concat", outputs, net.add(places, net.op("Gather", kinds, labels)), axis=0)
    prompts = net.reshape(prompts, 1, -1, WIDTH)

    waves = 2 * np.pi * np.tile(weights("shared_image_embedding.positional_embedding"), 2)
    positions = np.sin(((np.column_stack(_cells(grid)[::-1]) + 0.5) * 2 / grid - 1) @ waves + cosines)
    image = net.add(net.input("conditioned", (1, grid**2, WIDTH)), weights("prompt_encoder.no_mask_embed.weight"))

    def attend(layer: str, query: str, key: str, value: str) -> str:
        query, key, value = (
            net.linear(x, f"{layer}.{part}_proj") for x, part in ((query, "q"), (key, "k"), (value, "v"))
        )
        return net.linear(net.attention(query, key, value, DECODER_HEADS), f"{layer}.o_proj")

    tokens = prompts
    for number in range(DECODER_LAYERS):
        layer, placed_image = f"{name}.transformer.layers.{number}", net.add(image, positions)
        placed = net.add(tokens, prompts) if number else tokens
        attended = attend(f"{layer}.self_attn", placed, placed, tokens)
        tokens = net.norm(net.add(tokens, attended) if number else attended, f"{layer}.layer_norm1")
        attended = attend(f"{layer}.cross_attn_token_to_image", net.add(tokens, prompts), placed_image, image)
        tokens = net.norm(net.add(tokens, attended), f"{layer}.layer_norm2")
        hidden = net.op("Relu", net.linear(tokens, f"{layer}.mlp.proj_in"))
        tokens = net.norm(net.add(tokens, net.linear(hidden, f"{layer}.mlp.proj_out")), f"{layer}.layer_norm3")
        attended = attend(f"{layer}.cross_attn_image_to_token", placed_image, net.add(tokens, prompts), tokens)
        image = net.norm(net.add(image, attended), f"{layer}.layer_norm4")
    layer = f"{name}.transformer.final_attn_token_to_image"
    attended = attend(layer, net.add(tokens, prompts), net.add(image, positions), image)
    tokens = net.reshape(net.norm(net.add(tokens, attended), f"{name}.transformer.layer_norm_final_attn"), -1, WIDTH)

    def upscaled(x: str, layer: str, skip: str) -> str:
        """A 2x2 transposed convolution gives each token its four successors in Z-order."""
        kernel, bias = weights(f"{layer}.weight"), weights(f"{layer}.bias")
        x = net.linear(x, (kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1), np.tile(bias, 4)))
        return net.add(net.reshape(x, 1, -1, len(bias)), skip)

    image = upscaled(image, f"{name}.upscale_conv1", net.input("fine", (1, 4 * grid**2, 64)))
    image = net.gelu(net.norm(image, f"{name}.upscale_layer_norm", 1e-6))
    image = net.gelu(upscaled(image, f"{name}.upscale_conv2", net.input("finest", (1, 16 * grid**2, 32))))
    filters = [net.mlp(net.take(tokens, [2 + at], 0), f"{name}.output_hypernetworks_mlps.{at}") for at in range(MASKS)]
    masks = net.op("Gemm", net.op("Concat", *filters, axis=0), net.reshape(image, -1, 32), transB=1)
    return net.finish(
        masks=net.take(masks, np.argsort(z_order(size // 4, 3)).reshape(size // 4, -1), 1),
        quality=net.reshape(net.op("Sigmoid", net.mlp(net.take(tokens, [1], 0), f"{name}.iou_prediction_head")), -1),
        pointers=net.mlp(net.take(tokens, range(2, 2 + MASKS), 0), "object_pointer_proj"),
        presence=net.reshape(net.mlp(net.take(tokens, [0], 0), f"{name}.pred_obj_score_head"), 1),
    )


def memory_encoder(weights: Weights, size: int, int8: bool) -> ModelProto:
    """From a crop's `features` and its `mask`, (S, S) from 0 to 1, to a `memory`, (G G, 64)."""
    net, grid, name = _Builder(weights, int8), size // 16, "memory_encoder"

    def convolved(x: str, layer: str, **attributes: Any) -> str:
        """With channels last, before and after."""
        x = net.op("Transpose", x, perm=(0, 3, 1, 2))
        x = net.op("Conv", x, weights(f"{layer}.weight"), weights(f"{layer}.bias"), **attributes)
        return net.op("Transpose", x, perm=(0, 2, 3, 1))

    x = net.reshape(net.add(net.op("Mul", net.input("mask", (size, size)), 20.0), -10.0), 1, size, size, 1)
    for number in range(4):
        layer = f"{name}.mask_downsampler.layers.{number}"
        x = net.gelu(net.norm(convolved(x, f"{layer}.conv", strides=(2, 2), pads=[1] * 4), f"{layer}.layer_norm", 1e-6))
    by_row = np.argsort(z_order(grid, 1)).reshape(grid, grid)
    features = net.take(net.input("features", (1, grid**2, WIDTH)), by_row, 1)
    x = net.add(
        net.linear(x, f"{name}.mask_downsampler.final_conv"), net.linear(features, f"{name}.feature_projection")
    )
    for number in range(2):
        layer = f"{name}.memory_fuser.layers.{number}"
        mixed = net.norm(
            convolved(x, f"{layer}.depthwise_conv", group=WIDTH, pads=[3] * 4), f"{layer}.layer_norm", 1e-6
        )
        (matrix, bias), scale = net.affine(f"{layer}.pointwise_conv2"), weights(f"{layer}.scale")
        x = net.add(
            x, net.linear(net.gelu(net.linear(mixed, f"{layer}.pointwise_conv1")), (matrix * scale, bias * scale))
        )
    x = net.reshape(net.linear(x, f"{name}.projection", exact=True), -1, MEMORY_WIDTH)
    return net.finish(memory=net.take(x, z_order(grid, 1), 0))

"""Numba types of SIMD vectors, their operators, and the LLVM code of the functions in simd.py."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

LANE_COUNT = 8

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_ROW_ELEMENT_TYPES = {types.float32: ir.FloatType(), types.int16: ir.IntType(16)}


class VectorType(types.Type):
    """Numba type of `LANE_COUNT` values of `dtype` in one register."""

    def __init__(self, dtype: types.Type, lane_type: ir.Type) -> None:
        super().__init__(f"vector({dtype})")
        self.dtype = dtype
        self.llvm_type = ir.VectorType(lane_type, LANE_COUNT)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


FLOATS = VectorType(types.float32, ir.FloatType())
INTEGERS = VectorType(types.int32, _INT32)
MASK = VectorType(types.boolean, ir.IntType(1))


def get_vector_type(dtype: types.Number) -> VectorType:
    """Return the type of the vectors in an array of float32 or int32."""
    return {types.float32: FLOATS, types.int32: INTEGERS}[dtype]


class Emitter:
    """Code generator of one call. Each public method implements the function of its name in simd.py."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        self._context = context
        self._builder = builder
        self._result_type = signature.return_type
        self._arguments = list(zip(values, signature.args, strict=True))

    def minimum(self) -> ir.Value:
        return self._choose("<", self.get_vector(0, FLOATS), self.get_vector(1, FLOATS))

    def maximum(self) -> ir.Value:
        return self._choose(">", self.get_vector(0, FLOATS), self.get_vector(1, FLOATS))

    def select(self) -> ir.Value:
        a, b = (self.get_vector(position, self._result_type) for position in (1, 2))
        return self._builder.select(self.get_vector(0, MASK), a, b)

    def sqrt(self) -> ir.Value:
        return self.call_intrinsic("sqrt")

    def broadcast(self) -> ir.Value:
        return self.get_vector(0, FLOATS)

    def count_from(self) -> ir.Value:
        return self._builder.add(self.get_vector(0, INTEGERS), INTEGERS.llvm_type(list(range(LANE_COUNT))))

    def truncate(self) -> ir.Value:
        return self._builder.fptosi(self.get_vector(0, FLOATS), INTEGERS.llvm_type)

    def convert_to_float(self) -> ir.Value:
        return self._builder.sitofp(self.get_vector(0, INTEGERS), FLOATS.llvm_type)

    def reduce_min(self) -> ir.Value:
        return self._reduce("<")

    def reduce_max(self) -> ir.Value:
        return self._reduce(">")

    def pack_bits(self) -> ir.Value:
        return self._builder.zext(
            self._builder.bitcast(self.get_vector(0, MASK), ir.IntType(LANE_COUNT)), _INT64
        )

    def get_lane(self) -> ir.Value:
        return self._builder.extract_element(self._arguments[0][0], self._get_index(1))

    def load(self) -> ir.Value:
        return self._load(0, self._get_index(1), self._result_type.llvm_type)

    def store(self) -> ir.Value:
        vector = self.get_vector(2, get_vector_type(self._arguments[0][1].dtype))
        self._builder.store(vector, self._get_pointer(0, self._get_index(1), vector.type), align=1)
        return self._context.get_dummy_value()

    def load_columns(self) -> ir.Value:
        return self._transpose_rows(self._get_clamped_range(1))

    def gather_columns(self) -> ir.Value:
        row_indices = [self._load(1, position, _INT32) for position in self._get_clamped_range(2)]
        return self._transpose_rows([self._builder.zext(index, _INT64) for index in row_indices])

    def gather_pairs(self) -> ir.Value:
        """Use eight 64-bit loads, since gather instructions are slower on many processors."""
        builder = self._builder
        indices = self.get_vector(1, INTEGERS)
        halves = []
        for lanes in ((0, 1, 4, 5), (2, 3, 6, 7)):
            pairs = ir.VectorType(ir.DoubleType(), len(lanes))(ir.Undefined)
            for position, lane in enumerate(lanes):
                index = builder.zext(builder.extract_element(indices, _INT32(lane)), _INT64)
                pairs = builder.insert_element(pairs, self._load(0, index, ir.DoubleType()), _INT32(position))
            halves.append(builder.bitcast(pairs, FLOATS.llvm_type))
        vectors = [
            self._shuffle(halves[0], halves[1], [lane + offset for lane in (0, 2, 8, 10, 4, 6, 12, 14)])
            for offset in range(2)
        ]
        return self._context.make_tuple(builder, self._result_type, vectors)

    def get_vector(self, position: int, vector_type: VectorType) -> ir.Value:
        """Return the argument at `position`. A scalar is converted and broadcast."""
        value, value_type = self._arguments[position]
        if value_type == vector_type:
            return value
        scalar = self._context.cast(self._builder, value, value_type, vector_type.dtype)
        vector = self._builder.insert_element(vector_type.llvm_type(ir.Undefined), scalar, _INT32(0))
        return self._shuffle(vector, vector, [0] * LANE_COUNT)

    def call_intrinsic(self, name: str) -> ir.Value:
        """Apply the LLVM intrinsic `name` to the only argument."""
        function_type = ir.FunctionType(FLOATS.llvm_type, [FLOATS.llvm_type])
        function = cgutils.get_or_insert_function(
            self._builder.module, function_type, f"llvm.{name}.v{LANE_COUNT}f32"
        )
        return self._builder.call(function, [self.get_vector(0, FLOATS)])

    def _get_index(self, position: int) -> ir.Value:
        return self._context.cast(self._builder, *self._arguments[position], types.int64)

    def _get_clamped_range(self, position: int) -> list[ir.Value]:
        """Return an index for each lane, from the argument at `position` on and below the next argument."""
        builder = self._builder
        max_index = builder.sub(self._get_index(position + 1), _INT64(1))
        indices = [builder.add(self._get_index(position), _INT64(lane)) for lane in range(LANE_COUNT)]
        return [
            builder.select(builder.icmp_signed("<", index, max_index), index, max_index) for index in indices
        ]

    def _get_array(self, position: int) -> Any:
        array, array_type = self._arguments[position]
        if array_type.layout != "C":
            raise TypeError(f"Argument {position} must be a C-contiguous array, got {array_type}.")
        return self._context.make_array(array_type)(self._context, self._builder, array)

    def _get_pointer(self, position: int, flat_index: ir.Value, pointee_type: ir.Type) -> ir.Value:
        pointer = self._builder.gep(self._get_array(position).data, [flat_index], inbounds=True)
        return self._builder.bitcast(pointer, pointee_type.as_pointer())

    def _load(self, position: int, flat_index: ir.Value, value_type: ir.Type) -> ir.Value:
        return self._builder.load(self._get_pointer(position, flat_index, value_type), align=1)

    def _shuffle(self, a: ir.Value, b: ir.Value, lanes: list[int]) -> ir.Value:
        return self._builder.shuffle_vector(a, b, ir.VectorType(_INT32, len(lanes))(lanes))

    def _choose(self, comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
        return self._builder.select(self._builder.fcmp_ordered(comparison, a, b), a, b)

    def _reduce(self, comparison: str) -> ir.Value:
        vector = self.get_vector(0, FLOATS)
        for distance in (4, 2, 1):
            lanes = [lane ^ distance for lane in range(LANE_COUNT)]
            vector = self._choose(comparison, vector, self._shuffle(vector, vector, lanes))
        return self._builder.extract_element(vector, _INT32(0))

    def _transpose_rows(self, row_indices: list[ir.Value]) -> ir.Value:
        """Load rows of the first argument, and transpose a 4×4 block in each half of four vectors."""
        builder = self._builder
        dtype = self._arguments[0][1].dtype
        column_count = self._result_type.count
        row_type = ir.VectorType(_ROW_ELEMENT_TYPES[dtype], column_count)
        row_size = builder.extract_value(self._get_array(0).shape, 1)
        rows = [self._load(0, builder.mul(index, row_size), row_type) for index in row_indices]
        lanes = [
            offset + min(column, column_count - 1) for offset in (0, column_count) for column in range(4)
        ]
        a, b, c, d = (self._shuffle(rows[index], rows[index + 4], lanes) for index in range(4))
        if dtype == types.int16:
            a, b, c, d = (builder.sitofp(vector, FLOATS.llvm_type) for vector in (a, b, c, d))
        columns = [
            self._shuffle(self._shuffle(a, b, interleaving), self._shuffle(c, d, interleaving), pair_lanes)
            for interleaving in ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15])
            for pair_lanes in ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15])
        ]
        return self._context.make_tuple(builder, self._result_type, columns[:column_count])


def implement[Function: Callable[..., Any]](
    generate_code: Callable[[Emitter], ir.Value], infer_result_type: Callable[..., types.Type]
) -> Callable[[Function], Function]:
    """Return a decorator that makes kernels compile a function to the result of `generate_code`."""

    def register_function(function: Function) -> Function:
        _register_typing(function, infer_result_type)
        lower_builtin(function, types.VarArg(types.Any))(lambda *call: generate_code(Emitter(*call)))
        vars(function)["code_generator"] = generate_code  # so that a change here invalidates cached kernels
        return function

    return register_function


def _register_typing(
    function: Callable[..., Any], infer_result_type: Callable[..., types.Type | None]
) -> None:
    class Template(AbstractTemplate):
        key = function
        prefer_literal = True

        def generic(self, argument_types: tuple[types.Type, ...], _: object) -> Any:
            result_type = infer_result_type(*argument_types)
            return None if result_type is None else result_type(*argument_types)

    infer_global(function, types.Function(Template))


def _register_operator(
    function: Callable[..., Any],
    vector_type: VectorType,
    build_result: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value],
    result_type: VectorType | None = None,
) -> None:
    """Implement the binary operator `function` for two of `vector_type`, or for one and a scalar."""
    scalar_class = types.Number if vector_type == FLOATS else types.Integer

    def infer_result_type(*operand_types: types.Type) -> VectorType | None:
        vector_types = {operand for operand in operand_types if not isinstance(operand, scalar_class)}
        return (result_type or vector_type) if vector_types == {vector_type} else None

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        emitter = Emitter(context, builder, signature, values)
        return build_result(builder, emitter.get_vector(0, vector_type), emitter.get_vector(1, vector_type))

    _register_typing(function, infer_result_type)
    for operand_types in (
        (vector_type, vector_type),
        (vector_type, scalar_class),
        (scalar_class, vector_type),
    ):
        lower_builtin(function, *operand_types)(generate_code)


def _register_operators() -> None:
    for vector_type, instructions in (
        (FLOATS, {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}),
        (INTEGERS, {"add": "add", "sub": "sub", "mul": "mul", "lshift": "shl", "and_": "and_", "or_": "or_"}),
        (MASK, {"and_": "and_"}),
    ):
        for name, instruction in instructions.items():
            _register_operator(getattr(operator, name), vector_type, getattr(ir.IRBuilder, instruction))
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "eq": "=="}.items():
        _register_operator(getattr(operator, name), FLOATS, _create_comparison(symbol), MASK)
    _register_typing(abs, lambda *operand_types: FLOATS if operand_types == (FLOATS,) else None)
    lower_builtin(abs, FLOATS)(lambda *call: Emitter(*call).call_intrinsic("fabs"))


def _create_comparison(symbol: str) -> Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


_register_operators()

"""In Triton's interpreter, `scalar & tensor` gives an integer mask, which it then rejects. Importing this mends it."""

from triton.runtime.interpreter import InterpreterBuilder


def with_boolean_mask(access, position):
    def call(builder, *arguments, **named):
        arguments[position].data = arguments[position].data.astype(bool)
        return access(builder, *arguments, **named)

    return call


InterpreterBuilder.create_masked_load = with_boolean_mask(InterpreterBuilder.create_masked_load, 1)
InterpreterBuilder.create_masked_store = with_boolean_mask(InterpreterBuilder.create_masked_store, 2)

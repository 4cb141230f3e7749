"""Functions, classes and objects that can be used wherever cv2's own can.

A detector or a matcher must be a real cv2 object, as programs hand it on to cv2's C++, so a wrapper
will not do. Nor will a ``class`` statement: its instances belong to the garbage collector, and cv2
frees them as if they did not, which crashes. The C API makes a subtype that adds only methods.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from tracker.cv._routing import routed

_MODULE = "tracker.cv"
_NO_SLOTS = (ctypes.c_void_p * 2)()
_TYPE_OFFSET = object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)  # `ob_type` ends the header


class _Function(staticmethod):  # type: ignore[type-arg]
    """As a built-in function, it gets no `self` when kept in a class, and pickles by its name."""

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<function {_MODULE}.{self.__name__}>"


def _named(function: Callable[..., Any], name: str, doc: str | None) -> _Function:
    made = _Function(function)
    made.__module__, made.__name__, made.__qualname__, made.__doc__ = _MODULE, name, name, doc
    return made


def function_stand_in(own: Any, *forms: Callable[..., Any]) -> dict[str, Any]:
    """Return the stand-in for one of cv2's functions, given its GPU forms."""
    name = own.__name__
    return {name: _named(routed(name, own, *forms), name, own.__doc__)}


class _Class(type):
    """A name for one of cv2's classes, which differs only in how it makes objects."""

    _own: type
    _construct: Callable[..., Any]

    def __new__(mcs, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
        if bases:  # a program's subclass is one of cv2's class
            return type(name, tuple(map(_own_class, bases)), members)
        return super().__new__(mcs, name, bases, members)

    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        return cls._construct(*arguments, **named)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._own, name)

    def __dir__(cls) -> list[str]:
        return dir(cls._own)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls._own)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(_own_class(subclass), cls._own)


def _own_class(kind: type) -> type:
    return kind._own if isinstance(kind, _Class) else kind


def class_stand_ins(
    own: Any, create: Callable[..., Any], construct: Callable[..., Any] | None = None
) -> dict[str, Any]:
    """Return the stand-ins for a class and for its factory: for ORB, `ORB` and `ORB_create`."""
    name = own.__name__
    factory = _named(create, f"{name}_create", own.create.__doc__)
    members = {"create": staticmethod(factory), "_own": own, "_construct": construct or own}
    kind = _Class(name, (), members | {"__module__": _MODULE, "__doc__": own.__doc__})
    return {name: kind, factory.__name__: factory}


def object_stand_ins(own: Any, **forms: Callable[..., Any]) -> dict[str, Any]:
    """As `class_stand_ins`, for a class whose named methods have these GPU forms."""
    kind = subtype(own, forms)
    return class_stand_ins(own, lambda *given, **named: adopt(own.create(*given, **named), kind))


class _Specification(ctypes.Structure):
    """CPython's `PyType_Spec`. Sizes of zero are inherited."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basicsize", ctypes.c_int),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.c_void_p),
    )


def subtype(base: type, forms: dict[str, Callable[..., Any]]) -> type:
    """Return a subtype whose named methods have these GPU forms."""
    specification = _Specification(f"{_MODULE}.{base.__name__}".encode())
    specification.slots = ctypes.addressof(_NO_SLOTS)
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
    make = signature(("PyType_FromSpecWithBases", ctypes.pythonapi))
    kind = make(ctypes.byref(specification), (base,))
    kind._specification = specification  # CPython goes on using its name
    for name, on_gpu in forms.items():
        setattr(kind, name, routed(f"{base.__name__}.{name}", getattr(base, name), on_gpu))
    return kind  # type: ignore[no-any-return]


def adopt(instance: Any, kind: type) -> Any:
    """Make a new object an instance of a `subtype` of its type, or else leave it as cv2's own."""
    assert type(instance) is kind.__base__
    try:
        instance.__class__ = kind
    except TypeError:  # the types of a cv2 that was built from source are static: Py_SET_TYPE
        ob_type = ctypes.c_void_p.from_address(id(instance) + _TYPE_OFFSET)
        if ob_type.value == id(type(instance)):  # the header is laid out as we take it to be
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(kind))
            ob_type.value = id(kind)
    return instance

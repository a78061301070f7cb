"""The methods of lists, tuples, dicts and strings."""

from functools import partial
from typing import Any

from cotan._njit.flow import lists
from cotan._njit.flow.control import fork
from cotan._njit.flow.iteration import collect, known_contents
from cotan._njit.interpreter.operands import from_tensors
from cotan._njit.interpreter.registry import METHODS, method
from cotan._njit.interpreter.strings import text
from cotan._njit.interpreter.subscripts import by_key, delete_item, get_item, set_item
from cotan._njit.library import prelude
from cotan._njit.library.builtins import new_dict, sorted_list
from cotan._njit.library.support import interpreted
from cotan._njit.values.errors import natively
from cotan._njit.values.objects import Dict, DictView, List, Text

method("list", "append")(lists.append)
method("list", "extend")(lambda items, more: lists.extend(items, fork(more, collect)))
method("list", "insert")(lambda items, at, value: set_item(items, slice(at, at), (value,)))
method("list", "copy")(collect)
method("list", "clear")(lambda items: lists.replace(items, List([])))
method("list", "reverse")(lambda items: lists.replace(items, lists.sliced(items, slice(None, None, -1))))
method("list", "sort")(lambda items, **options: lists.replace(items, sorted_list(items, **options)))
method("list", "remove")(lambda items, value: delete_item(items, interpreted(prelude.index_of)(items, value)))
method("list tuple", "index")(interpreted(prelude.index_of))
method("list tuple", "count")(interpreted(prelude.count_of))
method("tuple", "_replace")(lambda record, **changes: natively(record._replace, **changes))
method("tuple", "_asdict")(lambda record: Dict(record._asdict()))
method("dict", "keys")(lambda mapping: tuple(known_contents(mapping)))
method("dict", "values")(partial(DictView, "values"))
method("dict", "items")(partial(DictView, "items"))
method("dict", "copy")(lambda mapping: Dict(known_contents(mapping)))


@method("list", "pop")
def _pop(items: List, index: Any = -1) -> Any:
    item = get_item(items, index)
    if type(index) is int and index == -1:
        lists.drop_last(items)
    else:
        delete_item(items, index)
    return item


@method("dict", "get")
def _get(mapping: Dict, key: Any, default: Any = None) -> Any:
    return fork(key, lambda key: by_key(mapping, key, lambda known: mapping.read()[known], lambda: default))


@method("dict", "update")
def _update(mapping: Dict, other: Any = (), /, **named: Any) -> None:
    mapping.write(known_contents(mapping) | known_contents(new_dict(other, **named)))


@method("dict", "setdefault")
def _setdefault(mapping: Dict, key: Any, default: Any = None) -> Any:
    set_item(mapping, key, value := _get(mapping, key, default))
    return value


@method("dict", "pop")
def _pop_key(mapping: Dict, key: Any, *default: Any) -> Any:
    value = _setdefault(mapping, key, *default) if default else get_item(mapping, key)
    delete_item(mapping, key)
    return value


def _string_method(name: str, string: str, /, *args: Any, **kwargs: Any) -> Any:
    def apply(*given: Any) -> Any:
        return getattr(string, name)(*given[: len(args)], **dict(zip(kwargs, given[len(args) :])))

    result = text(apply, *args, *kwargs.values())
    return result if isinstance(result, Text) else from_tensors(result)


METHODS.update({("str", name): partial(_string_method, name) for name in dir(str) if not name.startswith("_")})

from jaxlin._data.record import Record


class Stability(Record): ...


def stability(): ...

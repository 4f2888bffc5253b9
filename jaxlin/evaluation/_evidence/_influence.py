from jaxlin._data.record import Record


class Influence(Record): ...


def influence(): ...

from fedpob.methods import Method

METHODS: dict[str, Method] = {}

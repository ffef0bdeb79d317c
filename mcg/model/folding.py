import copy


def fold(model, device, dtype):
    return copy.deepcopy(model).eval()

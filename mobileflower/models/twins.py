from torch import nn


def likeliest(networks: dict[str, nn.Module]) -> list[str]:
    return list(networks)[:1]

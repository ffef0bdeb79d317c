"""Ranks, the engines that join them, and synchronised batch norm."""

"""Devices, threads, the console and limits: what every other package stands on."""

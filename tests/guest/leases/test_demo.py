"""The demo is a test too, so that it cannot rot."""

from tests.guest import demo


class Demo(demo.Demo):
    def say(self, text):
        pass

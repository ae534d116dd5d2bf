"""A caller's own stream and graphs, through the driver."""

import ctypes as c

PROGRAMMATIC = 1


class Edge(c.Structure):
    _fields_ = (
        *((name, c.c_uint8) for name in ("from_port", "to_port", "type")),
        ("reserved", c.c_uint8 * 5),
    )


class Stream:
    def __init__(self):
        self.driver = c.CDLL("libcuda.so.1")
        context, self.handle = c.c_void_p(), c.c_void_p()
        self.call("DevicePrimaryCtxRetain", c.byref(context), 0)
        self.call("CtxPushCurrent_v2", context)
        self.call("StreamCreate", c.byref(self.handle), 1)

    def call(self, name, *arguments):
        assert getattr(self.driver, f"cu{name}")(*arguments) == 0, name

    def capture(self, record):
        """The graph of what `record` enqueues."""
        graph = c.c_void_p()
        self.call("StreamBeginCapture_v2", self.handle, 0)
        try:
            record()
        finally:  # An open capture would fail every later test in the process.
            self.call("StreamEndCapture", self.handle, c.byref(graph))
        return graph

    def launch(self, graph):
        executable = c.c_void_p()
        self.call("GraphInstantiateWithFlags", c.byref(executable), graph, c.c_uint64(0))
        self.call("GraphLaunch", executable, self.handle)
        self.call("StreamSynchronize", self.handle)
        # A graph with conditional nodes has one instance at a time.
        self.call("GraphExecDestroy", executable)

    def last_nodes(self):
        """During a capture."""
        status, count = c.c_int(), c.c_size_t()
        nodes, edges = c.POINTER(c.c_void_p)(), c.c_void_p()
        results = map(c.byref, (nodes, edges, count))
        self.call("StreamGetCaptureInfo_v3", self.handle, c.byref(status), None, None, *results)
        return nodes[: count.value]

    def let_next_start_early(self):
        (node,) = self.last_nodes()
        edge = Edge(from_port=PROGRAMMATIC, type=PROGRAMMATIC)
        arguments = c.byref(c.c_void_p(node)), c.byref(edge), c.c_size_t(1), 1
        self.call("StreamUpdateCaptureDependencies_v2", self.handle, *arguments)

    def edges(self, graph):
        """Each as the node that it leaves, and whether it is programmatic."""
        count = c.c_size_t()
        self.call("GraphGetNodes", graph, None, c.byref(count))
        nodes = (c.c_void_p * count.value)()
        self.call("GraphGetNodes", graph, nodes, c.byref(count))
        found = []
        for node in nodes:
            earlier, edges = (c.c_void_p * len(nodes))(), (Edge * len(nodes))()
            count = c.c_size_t(len(nodes))
            arguments = c.c_void_p(node), earlier, edges, c.byref(count)
            self.call("GraphNodeGetDependencies_v2", *arguments)
            found += [(earlier[i], edges[i].type == PROGRAMMATIC) for i in range(count.value)]
        return found

"""The timeline of a capture says what the application did. The masks here are those of the Vulkan specification."""

from dataclasses import replace
from itertools import pairwise

import pytest

from apps import own
from tracetool.capture.timeline import DeviceEvents, TimelineWriter
from tracetool.trace import events
from tracetool.trace.events import Barrier, Dependency, HostWait, HostWrite, Range, Submit, Unrecorded
from tracetool.trace.reader import open_trace
from tracetool.trace.writer import TraceWriter

VERTEX, COMPUTE, TRANSFER, ALL_COMMANDS = 0x8, 0x800, 0x1000, 0x10000
SHADER_READ, SHADER_WRITE, TRANSFER_READ = 0x20, 0x40, 0x800


@pytest.fixture(scope="module", params=[True, False], ids=["careful", "batched"])
def run(request, tmp_path_factory):
    """The groups with further devices come last, since the order between devices is open."""
    return own.run(tmp_path_factory.mktemp("t"), "ordering", "graphics", "commands", "refused", careful=request.param)


def of_type(run, scenario, *types):
    return [each for each in run.events(scenario) if isinstance(each, types)]


def range_of(buffer):
    return Range(buffer.resource, buffer.resource_offset, buffer.size)


def test_descriptors_and_memories_agree_with_the_bindings_of_resources(run):
    bound, sizes = {}, {}
    for event in run.trace.timeline.events:
        match event:
            case events.Allocate():
                assert event.allocation not in sizes
                sizes[event.allocation] = event.size
            case events.BindResource():
                assert event.resource not in bound and event.offset + event.size <= sizes[event.allocation]
                bound[event.resource] = event
            case events.Dispatched():
                dispatch = run.trace.dispatches[event.index]
                for buffer in dispatch.buffers:
                    memory, binding = dispatch.memories[buffer.memory], bound[buffer.resource]
                    assert memory.allocation == binding.allocation
                    assert memory.allocation_offset + buffer.offset == binding.offset + buffer.resource_offset
    assert sorted(sizes) == list(range(1, len(sizes) + 1))


def test_barriers(run):
    output = run.dispatches("barriers_of_both_versions")[0].buffer(2).resource
    assert [each.dependencies for each in of_type(run, "barriers_of_both_versions", Barrier)[:3]] == [
        (Dependency(COMPUTE, 0, TRANSFER, 0),),
        (Dependency(COMPUTE, SHADER_WRITE, TRANSFER, TRANSFER_READ, Range(output, 64, 192)),),
        (Dependency(COMPUTE, SHADER_WRITE, TRANSFER, TRANSFER_READ, Range(output, 64, 32)),),
    ]


def test_images_and_render_passes(run):
    image, copy, render_pass, *_ = of_type(run, "images_and_render_passes", Barrier, events.Copy)
    assert image == Barrier((Dependency(COMPUTE, SHADER_WRITE, TRANSFER, 0x800, copy.source, "discards"),))
    assert (copy.source.size, copy.target.size) == (16, 16)
    assert render_pass == Barrier((Dependency(COMPUTE, SHADER_WRITE, VERTEX, SHADER_READ),))


def test_transfers(run):
    found = of_type(run, "transfers_in_a_secondary_buffer", events.Fill, events.Update, events.Copy)
    source = found[0].target.resource
    assert found == [
        events.Fill(Range(source, 8, 56), 7),
        events.Update(Range(source, 0, 4)),
        events.Copy(Range(source, 0, 4), Range(source + 1, 0, 4)),
        events.Copy(Range(source, 8, 12), Range(source + 1, 16, 12)),
    ]


def test_a_thousand_polls_are_one_event(run):
    submit, _, set_event, wait, query, _, *waits = run.events("events_queries_and_polling")
    assert wait == Barrier((Dependency(COMPUTE, SHADER_WRITE, TRANSFER, TRANSFER_READ),), (set_event.id,))
    assert [each for each in waits if isinstance(each, HostWait)] == [
        HostWait(fences=(submit.fence,)),
        HostWait(events=(set_event.id,)),
        HostWait(query_pools=(query.pool,)),
    ]


def test_host_writes_and_the_end_of_a_buffer(run):
    [dispatch] = run.dispatches("a_flush_and_a_release")
    output = dispatch.buffer(2)
    allocation = dispatch.memories[output.memory].allocation
    kinds = (HostWrite, events.Free, events.ReleaseResource)
    assert of_type(run, "a_flush_and_a_release", *kinds)[:4] == [
        HostWrite(allocation, 0, 256, observed=True),
        HostWrite(allocation, 0, 256),
        events.ReleaseResource(output.resource),
        events.Free(allocation),
    ]


def test_each_submit_of_a_command_buffer_has_its_commands_and_host_writes(run):
    allocation = run.dispatches("submitted_many_times")[0].memories[0].allocation
    found = [
        each for each in run.events("submitted_many_times") if getattr(each, "allocation", allocation) == allocation
    ]
    one_submit = [Submit, events.Dispatched, Barrier, Barrier, HostWait]
    assert [type(each) for each in found[:17]] == [*one_submit, HostWrite, *one_submit, HostWrite, *one_submit]


def test_what_is_not_recorded_leaves_an_event(run):
    [dispatch] = run.dispatches("a_dispatch_that_is_not_selected")
    bound = tuple(map(range_of, dispatch.buffers))
    assert of_type(run, "a_dispatch_that_is_not_selected", Unrecorded) == [Unrecorded("vkCmdDispatch", bound, bound)]
    drawing = "state_that_is_set_before_a_dispatch_and_drawn_with_after_it"
    assert of_type(run, drawing, Unrecorded) == [Unrecorded("vkCmdDraw")]


def test_a_refused_dispatch_says_what_it_may_touch(run):
    following = {
        run.trace.dispatches[event.index].name: after
        for event, after in pairwise(run.trace.timeline.events)
        if isinstance(event, events.Dispatched) and run.trace.dispatches[event.index].unsupported
    }
    assert (following["sparse_buffer"].reads, len(following["sparse_buffer"].writes)) == (None, 1)  # It is an input.
    assert (len(following["inside_a_query"].reads), len(following["inside_a_query"].writes)) == (3, 1)


def test_semaphores(run):
    first, second = of_type(run, "second_submit_call", Submit)
    assert first.signals == second.waits and (first.signals[0].value, first.signals[0].stages) == (0, COMPUTE)
    assert (first.fence, of_type(run, "second_submit_call", HostWait)) == (0, [HostWait(fences=(second.fence,))])

    submit, wait, signal, held, *_ = of_type(
        run, "timeline_signalled_after_the_submit", Submit, HostWait, events.HostSignal
    )
    timeline = signal.semaphore
    assert submit.waits == (events.SemaphoreUse(timeline, 1, ALL_COMMANDS),)
    assert [(each.semaphore, each.value) for each in wait.semaphores] == [(timeline, 2)]
    assert signal.value == held.waits[0].value == 3


def test_an_indirect_dispatch_names_its_counts(run):
    update, dispatched = of_type(run, "indirect", events.Update, events.Dispatched)
    assert dispatched.indirect == Range(update.target.resource, 16, 12)


def test_each_device_and_process_has_queues_of_its_own(run):
    queues, queue = {}, None
    for event in run.trace.timeline.events:
        if isinstance(event, Submit | events.Resume):
            queue = event.queue
        elif isinstance(event, events.Dispatched):
            queues.setdefault(run.trace.dispatches[event.index].name, []).append(queue)
    assert len({*queues["several_devices_and_instances"], *queues["_child"]}) == 4
    assert set(queues["several_threads"]) == set(queues["child_processes"]) == {1}


def test_push_constants(run):
    [dispatch] = run.dispatches("push_constants_with_a_gap")
    assert (dispatch.push_constant_ranges, dispatch.pushed) == (((0, 64),), ((0, 4), (8, 4)))
    assert dispatch.kernel.subgroup_size_required is False


def test_the_device_is_described_as_a_replay_finds_it(run, lavapipe):
    """The application has not enabled flexible dimensions."""
    properties = run.trace.dispatches[0].recorder.properties
    assert replace(properties, enabled_features=None) == replace(lavapipe.info.properties, flexible_products=())
    assert "cooperativeMatrix" in properties.enabled_features
    assert "robustBufferAccess" in properties.features - properties.enabled_features


def test_a_capture_that_stops_says_so(tmp_path):
    run = own.run(tmp_path, "commands.secondary_buffers", "commands.indirect", numbers=[slice(1, 2)])
    found = [each for each in run.trace.timeline.events if isinstance(each, Unrecorded | events.Dispatched)]
    assert [getattr(each, "command", "recorded") for each in found] == [
        *("vkCmdDispatch", "recorded", "vkCmdDispatch", "vkCmdDispatch", "vkCmdDispatch"),
        events.END_OF_RECORDING,
    ]
    assert (len(found[0].reads), len(found[0].writes)) == (3, 1)


def test_a_batch_resumes_after_that_of_another_device(tmp_path):
    barrier = Barrier((Dependency(COMPUTE, 0, COMPUTE, 0),))
    with TraceWriter(tmp_path / "t") as writer:
        timeline = TimelineWriter(writer)
        first, second = DeviceEvents(timeline), DeviceEvents(timeline)
        for event, device in [(Submit(1), first), (Submit(2), second), (barrier, second), (barrier, first)]:
            timeline.add(event, device)
    stored = list(open_trace(tmp_path / "t").timeline.events)
    assert stored == [Submit(1), Submit(2), barrier, events.Resume(1), barrier]


def test_a_dispatch_is_recorded_though_its_layout_lacks_push_constants(tmp_path):
    [dispatch] = own.run(tmp_path, "endings.push_constants_outside_the_layout").trace.dispatches
    assert dispatch.recording and len(dispatch.push_constants) == 8
    assert (dispatch.push_constant_ranges, dispatch.pushed) == ((), ((0, 4),))


def test_a_push_past_the_shaders_block_counts_for_the_next_dispatch_only(tmp_path):
    dispatches = own.run(tmp_path, "endings.push_constants_past_the_block").trace.dispatches
    assert [(each.pushed, len(each.push_constants)) for each in dispatches] == [(((0, 12),), 4), (((0, 4),), 4)]

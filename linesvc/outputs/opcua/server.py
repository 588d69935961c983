"""The OPC UA process: builds the address space, and updates it from the line's verdicts and heartbeats."""

import asyncio
import gc
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Self

from asyncua import Node, Server, ua
from asyncua.common.event_objects import BaseEvent
from asyncua.server.event_generator import EventGenerator

from linesvc.ipc import IpcChannel
from linesvc.outputs.line_state import HEARTBEAT_TIMEOUT_S, LineState, RequestRejectedError
from linesvc.outputs.opcua.address_space import (
    RESULT_VARIABLES,
    SORTING_VARIABLES,
    STATUS_VARIABLES,
    OpcUaVariable,
    evaluate_variables,
)
from linesvc.outputs.opcua.endpoint import NAMESPACE_INDEX, OpcUaEndpoint
from linesvc.outputs.tcp_server import run_tcp_server
from linesvc.results import Verdict

SHUTDOWN_GRACE_S = 0.3  # for the subscriptions to deliver the last result
ALL_RESULT_VARIABLES: list[OpcUaVariable[Any]] = [*RESULT_VARIABLES, *SORTING_VARIABLES]


def run_process(channel: IpcChannel) -> None:
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # it logs a traceback for each bad request
    asyncio.run(_run_server(channel))


async def _run_server(channel: IpcChannel) -> None:
    config, line_state = channel.config.outputs.opcua, LineState.from_channel(channel)
    server = await OpcUaEndpoint().start_endpoint(config)
    line_node = await server.nodes.objects.add_object_with_id(*_create_node_names("Line"))
    status_group = await VariableGroup(server, STATUS_VARIABLES).add_nodes(line_node, "Status")
    result_group = await VariableGroup(server, ALL_RESULT_VARIABLES).add_nodes(line_node, "Result")
    event_generator = await _create_result_event_generator(server, line_node)
    await _add_method(line_node, "StartSingleJob", "PartId", ua.NodeIds.UInt32, line_state.send_trigger)
    await _add_method(line_node, "PrepareRecipe", "Recipe", ua.NodeIds.UInt16, line_state.select_recipe)
    await _add_method(
        line_node, "SetLot", "Name", ua.NodeIds.String, lambda name: line_state.set_lot(name or "")
    )
    gc.freeze()  # a garbage collection that traversed the address space would take tens of milliseconds

    async def update_status() -> None:
        await status_group.update_values(evaluate_variables(STATUS_VARIABLES, line_state))

    async def refresh_status() -> None:
        """Update the status without a message, so that a heartbeat timeout clears `Ready`."""
        while True:
            await update_status()
            await asyncio.sleep(HEARTBEAT_TIMEOUT_S / 4)

    async with run_tcp_server("opcua", config, server.handle_connection):
        refresh_task = asyncio.create_task(refresh_status())
        async for message in channel.iter_messages():
            line_state.handle_message(message)
            if not isinstance(message, Verdict):
                await update_status()
            elif line_state.last_verdict is message:
                values = evaluate_variables(RESULT_VARIABLES, message)
                values |= evaluate_variables(SORTING_VARIABLES, line_state.get_sorting_fields(message))
                for name, value in values.items():
                    setattr(event_generator.event, name, value)
                await event_generator.trigger(message=f"Part {message.part}: {message.verdict}")
                await result_group.update_values(values)
        line_state.mark_stopped()
        await update_status()
        await asyncio.sleep(SHUTDOWN_GRACE_S)
        refresh_task.cancel()
    await server.stop()


class VariableGroup:
    """An object node with read-only variables. No request is served during an update, so reads are atomic."""

    def __init__(self, server: Server, variables: list[OpcUaVariable[Any]]) -> None:
        self._server, self._variables = server, variables
        self._node_ids: list[ua.NodeId] = []
        self._current_values: dict[str, Any] = {}

    async def add_nodes(self, parent: Node, name: str) -> Self:
        group_node = await parent.add_object_with_id(*_create_node_names(name))
        initial_value = ua.DataValue(StatusCode=ua.StatusCode(ua.StatusCodes.BadWaitingForInitialData))
        for variable in self._variables:
            node = await group_node.add_variable_with_id(
                *_create_node_names(name, variable.name), _create_default_variant(variable)
            )
            await self._server.write_attribute_value(node.nodeid, initial_value)
            self._node_ids.append(node.nodeid)
        return self

    async def update_values(self, values: dict[str, Any]) -> None:
        now = datetime.now(UTC)
        for node_id, variable in zip(self._node_ids, self._variables, strict=True):
            if (value := values[variable.name]) != self._current_values.get(variable.name):
                self._current_values[variable.name] = value
                variant = ua.Variant(value, ua.VariantType[variable.data_type])
                await self._server.write_attribute_value(
                    node_id, ua.DataValue(variant, SourceTimestamp=now, ServerTimestamp=now)
                )


class ResultEvent(BaseEvent):
    def to_event_fields(self, select_clauses: list[ua.SimpleAttributeOperand]) -> list[ua.Variant]:
        """Omit asyncua's deep copy of each field, which accounts for half of the output latency."""
        fields = ((getattr(self, name, None), name) for name in map(self.select_clause_name, select_clauses))
        return [
            ua.Variant() if value is None else ua.Variant(value, self.data_types[name])
            for value, name in fields
        ]


async def _create_result_event_generator(server: Server, line_node: Node) -> EventGenerator:
    type_name, event = "ResultReadyEventType", ResultEvent()
    base_type = server.get_node(ua.NodeIds.BaseEventType)
    event_type = await base_type.add_object_type_with_id(*_create_node_names(type_name))
    event.EventType = event_type.nodeid
    for variable in ALL_RESULT_VARIABLES:
        await event_type.add_property_with_id(
            *_create_node_names(type_name, variable.name), _create_default_variant(variable)
        )
        event.add_property(variable.name, None, ua.VariantType[variable.data_type])
    return await server.get_event_generator_from_event(event, line_node.nodeid)


def _create_default_variant(variable: OpcUaVariable[Any]) -> ua.Variant:
    variant_type = ua.VariantType[variable.data_type]
    return ua.Variant(ua.get_default_value(variant_type), variant_type)


async def _add_method(
    parent: Node, name: str, argument_name: str, argument_type: ua.NodeId, handler: Callable[[Any], None]
) -> None:
    async def call_handler(_: ua.NodeId, argument: ua.Variant) -> list[ua.Variant] | ua.StatusCode:
        try:
            handler(argument.Value)
        except RequestRejectedError:
            return ua.StatusCode(ua.StatusCodes.BadRequestNotAllowed)
        return []

    arguments = [ua.Argument(Name=argument_name, DataType=argument_type, ValueRank=-1)]
    await parent.add_method_with_id(*_create_node_names(name), call_handler, arguments)


def _create_node_names(*path: str) -> tuple[ua.NodeId, ua.QualifiedName]:
    """Return the node id and the browse name of the node at `path`."""
    return ua.NodeId(".".join(path), NAMESPACE_INDEX), ua.QualifiedName(path[-1], NAMESPACE_INDEX)

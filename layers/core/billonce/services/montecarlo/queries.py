"""Every GraphQL document that is sent. Tests validate each against Monte Carlo's own schema."""

PAGE_SIZE = 100

_ALERT_FIELDS = "id title url status type priority createdTime updatedTime"
_ALERT_PAGE = f"edges {{ node {{ {_ALERT_FIELDS} }} }} pageInfo {{ hasNextPage endCursor }}"

# No status filter: a new alert has no status, and no filter value is known to select it.
ALERTS_IN_WINDOW = f"""
query AlertsInWindow($window: DateTimeRangeInput!, $filter: AlertsFilterInput!, $cursor: String) {{
  getAlerts(updatedTime: $window, filter: $filter, first: {PAGE_SIZE}, after: $cursor) {{
    {_ALERT_PAGE}
  }}
}}"""

ALERTS_BY_IDS = f"""
query AlertsByIds($ids: [UUID!]!, $cursor: String) {{
  getAlerts(ids: $ids, first: {PAGE_SIZE}, after: $cursor) {{ {_ALERT_PAGE} }}
}}"""

ALERT_BY_ID = f"""
query AlertById($id: UUID!) {{
  getAlert(id: $id) {{
    __typename
    ... on Alert {{ {_ALERT_FIELDS} }}
    ... on MergedAlert {{ mergedIntoAlertId }}
  }}
}}"""

_EVENT_PAGE = """
    edges { node { eventType createdTime isMerged alert { id } } }
    pageInfo { hasNextPage endCursor }"""

# Neither filters by event type: that argument is free text, and its spellings are not documented.
BREACHES = f"""
query Breaches($table: String, $monitor: UUID, $start: DateTime!, $cursor: String) {{
  getEvents(
    fullTableId: $table, monitorId: $monitor, startTime: $start,
    includeAnomalyEvents: true, includeTimelineEvents: false, first: {PAGE_SIZE}, after: $cursor
  ) {{{_EVENT_PAGE}
  }}
}}"""

TIMELINE = f"""
query Timeline($id: UUID!, $cursor: String) {{
  getEvents(
    alertId: $id,
    includeAnomalyEvents: false, includeTimelineEvents: true, first: {PAGE_SIZE}, after: $cursor
  ) {{{_EVENT_PAGE}
  }}
}}"""

FIND_TABLE = """
query FindTable($name: String!) {
  getTables(fullTableId: $name, isDeleted: false, first: 2) {
    edges { node { mcon isMonitored isMuted mutedEventTypes } }
  }
}"""

START_BREAKER = """
mutation StartBreaker($uuid: UUID, $namespace: String, $name: String) {
  triggerCircuitBreakerRuleV2(ruleUuid: $uuid, namespace: $namespace, ruleName: $name) {
    jobExecutionUuids
  }
}"""

POLL_BREAKERS = """
query PollBreakers($ids: [UUID]!) {
  getCircuitBreakerRuleStateV2(jobExecutionUuids: $ids) { jobExecutionUuid status log }
}"""

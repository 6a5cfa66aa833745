"""The few kinds of panel that the dashboards are made of."""

from itertools import count
from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from spanbrake.semconv import metrics as m

SOURCE = style.DataSourceRef("prometheus", "${datasource}")
SHARE = "percentunit"
NEUTRAL = ("blue",)
ANY = ("green", 1, "red")
SMALL_SHARE = ("green", 0.01, "orange", 0.05, "red")


def board(uid, title, description, rows):
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    built = (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(description)
        .tags(["spanbrake"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(
            dashboard.DashboardLink("spanbrake")
            .type(model.DashboardLinkType.DASHBOARDS)
            .tags(["spanbrake"])
            .include_vars(True)
            .keep_time(True)
        )
        .with_variable(source)
        .with_variable(_choice("service", m.CALLS.prometheus))
        .with_variable(_choice("model", f'{m.CALLS.prometheus}{{service=~"$service"}}'))
    )
    ids = count(1)
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading).id(next(ids)))
        for panel in panels:
            built.with_panel(panel.id(next(ids)))
    finished = built.build()
    # The SDK's default hides the links to the other dashboards in a menu.
    finished.links[0].placement = None
    # It also writes settings that Grafana's schema does not allow there, or no longer has.
    for listed in (panel for panel in finished.panels if panel.type_val == "table"):
        listed.options.footer = None
    for variable in finished.templating.list_val:
        variable.auto = variable.auto_count = variable.auto_min = None
    return finished


def number(title, description, unit, query, colours=NEUTRAL, width=4):
    return (
        _panel(stat.Panel(), title, description, unit, colours, width)
        .height(4)
        .with_target(_query(query).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(style.BigValueGraphMode.NONE)
        .color_mode(style.BigValueColorMode.VALUE)
    )


def lines(title, description, unit, queries, colours=None, width=12, stacked=False):
    """`queries` maps each legend to its query."""
    panel = (
        _panel(timeseries.Panel(), title, description, unit, colours or NEUTRAL, width)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .min(0)
        .fill_opacity(35 if stacked else 8)
        .show_points(style.VisibilityMode.NEVER)
        .tooltip(
            common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING)
        )
        .legend(
            common.VizLegendOptions()
            .show_legend(True)
            .display_mode(style.LegendDisplayMode.LIST)
            .placement(style.LegendPlacement.BOTTOM)
        )
    )
    if stacked:
        panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL))
    if colours:
        dashed = style.GraphThresholdsStyleMode.DASHED
        panel.thresholds_style(common.GraphThresholdsStyleConfig().mode(dashed))
    for letter, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_query(query, letter).legend_format(legend).range())
    return panel


def bars(title, description, unit, legend, query, colours=NEUTRAL, width=8):
    return (
        _panel(bargauge.Panel(), title, description, unit, colours, width)
        .with_target(_query(query).legend_format(legend).instant())
        # Without this, a lone bar loses its name.
        .display_name(_as_display_name(legend))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(style.VizOrientation.HORIZONTAL)
        .display_mode(style.BarGaugeDisplayMode.BASIC)
        .min(0)
    )


def listing(title, description, unit, column, query, width=12):
    organise = {"excludeByName": {"Time": True}, "renameByName": {"Value": column}}
    return (
        _panel(table.Panel(), title, description, "string", NEUTRAL, width)
        .with_target(_query(query).format(PromQueryFormat.TABLE).instant())
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=organise))
        .override_by_name(column, [model.DynamicConfigValue("unit", unit)])
        .cell_options(style.TableAutoCellOptions())
        .sort_by([common.TableSortByFieldState().display_name(column).desc(True)])
    )


def _as_display_name(legend):
    return legend.replace("{{", "${__field.labels.").replace("}}", "}")


def _panel(panel, title, description, unit, colours, width):
    """`colours` alternate with the values at which they change, as in ("green", 0.8, "red")."""
    starts = (None, *colours[1::2])
    steps = [model.Threshold(start, colour) for start, colour in zip(starts, colours[::2], strict=True)]
    return (
        panel.title(title)
        .description(description)
        .datasource(SOURCE)
        .unit(unit)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .span(width)
        .height(8)
    )


def _query(expression, letter="A"):
    return prometheus.Dataquery().datasource(SOURCE).expr(expression).ref_id(letter)


def _choice(label, series):
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(True, "All", "$__all"))
    )

// Taxi's streets, for one choice of passenger and destination.

import { getPageState } from "../page-state.js";
import { h, replaceContent } from "../ui/dom.js";
import { createField, createSelect } from "../ui/fields.js";
import { createTaxiScheme } from "./color-schemes.js";
import { renderHeatmap } from "./heatmap.js";

export function renderTaxi({ axes, cells, passengers, destinations }, onSelect) {
  const createChoice = (name, texts, selectedIndex) =>
    getPageState().bind(name, createSelect([...texts.entries()], selectedIndex, { onchange: showMap }));
  const [passenger, destination] = [createChoice("passenger", passengers, 2), createChoice("destination", destinations, 0)];
  const content = h("div.stack");

  function showMap() {
    const selected = cells.filter((cell) => cell.passenger === passenger.selectedIndex && cell.destination === destination.selectedIndex);
    const map = { kind: "grid.taxi", axes, cells: selected };
    replaceContent(content,
      passenger.value === destination.value && h("p.muted", "The passenger is at the destination already, so the episode is over."),
      renderHeatmap(map, createTaxiScheme(map), onSelect));
  }

  showMap();
  return h("div.stack", h("div.fields.paired", createField("Passenger", passenger), createField("Destination", destination)), content);
}

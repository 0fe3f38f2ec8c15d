package admin

import (
	"cmp"
	"slices"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

func (c *changes) rows(old, next clusterspec.Inventory) {
	before, after := rowsByName(old), rowsByName(next)
	for _, name := range unionOfKeys(before, after) {
		was, had := before[name]
		is, has := after[name]
		switch details := rowDetails(was, is); {
		case !had:
			c.add(Add, "row "+name, strings.Join(rowSummary(is), ", "))
		case !has:
			c.add(Remove, "row "+name, "")
		case len(details) > 0:
			c.add(Modify, "row "+name, strings.Join(details, ", "))
		}
	}
}

func rowsByName(inventory clusterspec.Inventory) map[string]clusterspec.Row {
	rows := map[string]clusterspec.Row{}
	for _, row := range inventory {
		rows[row.Name] = row
	}
	return rows
}

type cell struct{ column, text string }

// cells returns the columns that hold one value.
func cells(row clusterspec.Row) []cell {
	address := ""
	if row.Address.IsValid() {
		address = row.Address.String()
	}
	return []cell{{"role", string(row.Role)}, {"serial", row.Serial}, {"MAC", row.MAC}, {"TPM", row.TPM}, {"address", address}, {"pool", row.Pool}}
}

// marks returns a row's labels and taints.
func marks(row clusterspec.Row) map[string]bool {
	set := setOf(row.Taints, func(taint nodeconfig.Taint) string {
		return "taint " + strings.TrimSuffix(taint.Key+"="+taint.Value, "=") + ":" + taint.Effect
	})
	for key, value := range row.Labels {
		set["label "+strings.TrimSuffix(key+"="+value, "=")] = true
	}
	return set
}

func rowSummary(row clusterspec.Row) []string {
	var parts []string
	for _, cell := range slices.DeleteFunc(cells(row), func(c cell) bool { return c.text == "" }) {
		parts = append(parts, cell.column+" "+cell.text)
	}
	return append(parts, unionOfKeys(marks(row), nil)...)
}

func rowDetails(old, next clusterspec.Row) []string {
	var parts []string
	after := cells(next)
	for i, before := range cells(old) {
		if before != after[i] {
			parts = append(parts, before.column+" "+cmp.Or(before.text, "none")+" -> "+cmp.Or(after[i].text, "none"))
		}
	}
	had, has := marks(old), marks(next)
	for _, mark := range unionOfKeys(had, has) {
		switch {
		case !had[mark]:
			parts = append(parts, "gains "+mark)
		case !has[mark]:
			parts = append(parts, "loses "+mark)
		}
	}
	return parts
}

// firstSetups is the change that stores those columns in a cluster of an earlier release. It undoes nothing.
const firstSetups = "machine setup columns"

// setups notes edits to the columns that go into a machine's config.
func (c *changes) setups(old, next clusterspec.Spec) {
	if old.Setups == nil && len(old.Inventory) > 0 {
		if len(next.Setups) > 0 {
			c.add(Add, firstSetups, "the cluster had no copy to compare them with")
		}
		return
	}
	listed := rowsByName(next.Inventory)
	for _, name := range unionOfKeys(old.Setups, next.Setups) {
		if _, kept := listed[name]; !kept && next.Setups[name] == nil {
			continue // The removal of the row says it.
		}
		was, is := old.Setups[name], next.Setups[name]
		keyed(c, "row "+name+", column ", was, is, func(before, after string) string {
			return cmp.Or(before, "empty") + " -> " + cmp.Or(after, "empty")
		})
	}
}

// outdatedSetups names the joined machines whose columns for an installation change.
func (e edit) outdatedSetups() []string {
	if e.old.Setups == nil {
		return nil
	}
	var names []string
	for _, name := range e.listing.names() {
		row := e.listing.rowOf(e.next.Inventory, e.listing.machines[name])
		was, is := e.old.Setups[row.Name], e.next.Setups[row.Name]
		if row.Name != "" && (was["install_to"] != is["install_to"] || was["butane"] != is["butane"]) {
			names = append(names, name)
		}
	}
	return names
}

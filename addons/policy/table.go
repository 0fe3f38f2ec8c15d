package policy

import (
	"context"
	"maps"
	"slices"

	"sigs.k8s.io/knftables"
)

// ruleset is the content of the table, but for its base chains. The zero value stands for no table.
type ruleset struct {
	chains map[string][]string
	sets   map[string]set
}

// set has its elements sorted.
type set struct {
	kind     string
	elements []string
}

func (r ruleset) isEmpty() bool { return len(r.chains) == 0 }

// baseChains are apart, because a packet between two pods must pass both directions. What a node sends to its own
// pods passes none of them, so the kubelet's probes always arrive.
var baseChains = []struct {
	name    string
	hook    knftables.BaseChainHook
	decider direction
}{
	{"from-pods", knftables.ForwardHook, egress},
	{"from-pods-to-node", knftables.InputHook, egress},
	{"to-pods", knftables.ForwardHook, ingress},
}

// table is the kernel's copy of a ruleset. Each change is one transaction, so no packet sees half of it.
type table struct {
	nft knftables.Interface
	// loaded is nil while the kernel's rules are not known.
	loaded *ruleset
}

// load changes only what differs. If that fails, as after a firewall's 'flush ruleset', it replaces the table.
func (t *table) load(ctx context.Context, next ruleset) error {
	former := t.loaded
	t.loaded = nil
	if former != nil && former.isEmpty() == next.isEmpty() {
		tx := t.nft.NewTransaction()
		addChanges(tx, *former, next)
		if tx.NumOperations() == 0 || t.nft.Run(ctx, tx) == nil {
			t.loaded = &next
			return nil
		}
	}
	tx := t.nft.NewTransaction()
	addWhole(tx, next)
	err := t.nft.Run(ctx, tx)
	if err == nil {
		t.loaded = &next
	}
	return err
}

// verify has the next load replace a table that somebody has removed.
func (t *table) verify(ctx context.Context) {
	if t.loaded == nil || t.loaded.isEmpty() {
		return
	}
	if chains, err := t.nft.List(ctx, "chains"); err != nil || len(chains) != len(baseChains)+len(t.loaded.chains) {
		t.loaded = nil
	}
}

func addWhole(tx *knftables.Transaction, next ruleset) {
	// The first step lets the second succeed.
	tx.Add(&knftables.Table{})
	tx.Delete(&knftables.Table{})
	if next.isEmpty() {
		return
	}
	tx.Add(&knftables.Table{})
	addChanges(tx, ruleset{}, next)
	for _, base := range baseChains {
		tx.Add(&knftables.Chain{Name: base.name, Type: new(knftables.FilterType), Hook: new(base.hook), Priority: new(knftables.FilterPriority)})
		for _, rule := range []string{
			"ct state established,related accept",
			"icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept",
			"goto " + string(base.decider),
		} {
			tx.Add(&knftables.Rule{Chain: base.name, Rule: rule})
		}
	}
}

// addChanges makes each thing before the rules that name it, and deletes it after them.
func addChanges(tx *knftables.Transaction, former, next ruleset) {
	for _, name := range slices.Sorted(maps.Keys(next.sets)) {
		was, existed := former.sets[name]
		if !existed {
			tx.Add(&knftables.Set{Name: name, Type: next.sets[name].kind})
		}
		for _, element := range without(was.elements, next.sets[name].elements) {
			tx.Delete(&knftables.Element{Set: name, Key: []string{element}})
		}
		for _, element := range without(next.sets[name].elements, was.elements) {
			tx.Add(&knftables.Element{Set: name, Key: []string{element}})
		}
	}
	var rewritten []string
	for _, name := range slices.Sorted(maps.Keys(next.chains)) {
		switch rules, existed := former.chains[name]; {
		case !existed:
			tx.Add(&knftables.Chain{Name: name})
		case slices.Equal(rules, next.chains[name]):
			continue
		default:
			tx.Flush(&knftables.Chain{Name: name})
		}
		rewritten = append(rewritten, name)
	}
	for _, name := range rewritten {
		for _, rule := range next.chains[name] {
			tx.Add(&knftables.Rule{Chain: name, Rule: rule})
		}
	}
	for name := range former.chains {
		if _, kept := next.chains[name]; !kept {
			tx.Flush(&knftables.Chain{Name: name})
			tx.Delete(&knftables.Chain{Name: name})
		}
	}
	for name := range former.sets {
		if _, kept := next.sets[name]; !kept {
			tx.Delete(&knftables.Set{Name: name})
		}
	}
}

// without takes two sorted lists.
func without(all, others []string) (rest []string) {
	for _, element := range all {
		if _, found := slices.BinarySearch(others, element); !found {
			rest = append(rest, element)
		}
	}
	return rest
}

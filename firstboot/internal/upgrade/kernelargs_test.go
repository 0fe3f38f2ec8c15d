package upgrade

import (
	"slices"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
)

func TestAnUpgradeReplacesOnlyTheBlueprintsKernelArguments(t *testing.T) {
	const base = "rw quiet console=ttyS0,115200 console=tty0 panic=10 "
	for name, c := range map[string]struct{ machine, old, next, want string }{
		"the base has it too":      {base + "console=ttyS0,115200", "console=ttyS0,115200", "", base},
		"only the base has it":     {base, "quiet panic=10", "", base},
		"it repeats the base's":    {base, "", "console=ttyS0,115200", base + "console=ttyS0,115200"},
		"an operator has it too":   {base + "a a", "a", "", base + "a"},
		"an operator removed it":   {base + "b", "a b", "a c", base + "c"},
		"an operator's comes last": {base + "level=1 level=9", "level=1", "level=2", base + "level=2 level=9"},
		"the order changes":        {base + "console=a console=b", "console=a console=b", "console=b console=a", base + "console=b console=a"},
		"a value comes twice": {base + "hugepagesz=1G hugepages=4", "hugepagesz=1G hugepages=4", "hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=4",
			base + "hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=4"},
	} {
		t.Run(name, func(t *testing.T) {
			nodetest.Simulate(t, func(t *testing.T) {
				old, next := worker, worker
				old.KernelArgs, next.KernelArgs = strings.Fields(c.old), strings.Fields(c.next)
				b := newBox(t, old)
				system := b.machine().system()
				must(t, system.Deploy(nodetest.Context(t), "imgbuild", b.first.Commit, strings.Fields(c.machine)))
				b.boot()
				b.repo.add(next)
				must(t, b.upgrade(Request{}))
				if got, err := system.KernelArgs(0); err != nil || !slices.Equal(got, strings.Fields(c.want)) {
					t.Errorf("got %q (%v), want %q", got, err, c.want)
				}
			})
		})
	}
}

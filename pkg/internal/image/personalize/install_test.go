package personalize

import (
	"strings"
	"testing"

	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/nodeconfig"
)

func TestANewSelectorStartsWithoutWipe(t *testing.T) {
	built := worker(t, "[install]\nto = \"bus=nvme\"\nwipe = true\n")
	built.Live = true
	wiping := render(t, Options{}, built)
	equal(t, wiping.node.Install, nodeconfig.Install{To: "bus=nvme", Wipe: true})
	equal(t, render(t, Options{InstallTo: "any"}, built).node.Install, nodeconfig.Install{To: "any"})

	copied := Target{Role: nodeconfig.Worker, Live: true, Embedded: wiping.Ignition}
	equal(t, render(t, Options{InstallTo: "any"}, copied).node.Install, nodeconfig.Install{To: "any"})
	equal(t, render(t, Options{InstallTo: "any", Wipe: true}, copied).node.Install, nodeconfig.Install{To: "any", Wipe: true})
	equal(t, render(t, Options{Name: "box"}, copied).node.Install, wiping.node.Install)

	var row inventory.Machine
	row.InstallTo = "bus=sata"
	equal(t, must(Load(Options{})).InstallFor(row, wiping.node.Install), nodeconfig.Install{To: "bus=sata"})
	equal(t, must(Load(Options{Wipe: true})).InstallFor(row, nodeconfig.Install{}), nodeconfig.Install{To: "bus=sata", Wipe: true})
}

func TestAMediumThatCanFoundAClusterRunsLiveOnlyOnRequest(t *testing.T) {
	dir, _ := newCluster(t, "10.0.0.1")
	blank := Target{Role: nodeconfig.ControlPlane, Live: true}
	over := func(opts Options) Target {
		return Target{Role: nodeconfig.ControlPlane, Live: true, Embedded: render(t, opts, blank).Ignition}
	}
	for name, target := range map[string]Target{"a build": blank, "a copy of an image without a cluster": over(Options{})} {
		_, err := must(Load(Options{Cluster: dir})).Render(target)
		if err == nil || !strings.Contains(err.Error(), "build the image with --format=raw, or say --install-to none") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	live, installer := Options{Cluster: dir, InstallTo: "none"}, Options{Cluster: dir, InstallTo: "any"}
	equal(t, render(t, live, blank).tells("power-off"), true)
	equal(t, render(t, installer, blank).tells("power-off"), false)
	// A copy keeps the choice that its image was made with.
	equal(t, render(t, Options{Name: "cp"}, over(live)).tells("power-off"), true)
	equal(t, render(t, Options{Cluster: dir}, over(installer)).node.Install.To, "any")

	otherDir, _ := newCluster(t, "10.0.0.2")
	if _, err := must(Load(Options{Cluster: otherDir})).Render(over(live)); err == nil {
		t.Error("the choice for one cluster counts for another")
	}
}

func TestImagesThatTheGuidesBuildWithoutAClusterGetNoWarning(t *testing.T) {
	pxe := Target{Role: nodeconfig.ControlPlane, Live: true, ForAnyCluster: true}
	equal(t, render(t, Options{}, pxe).Notices, nil)

	release := worker(t, "[install]\nto = \"any\"\n")
	release.Role, release.ForAnyCluster = nodeconfig.ControlPlane, true
	equal(t, render(t, Options{}, release).Notices, nil)
}

package admin

import (
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
)

func TestWhichMachineIsApprovedAsWhat(t *testing.T) {
	reopened, live := fleetWorker("reopened", "eeee0001", "S-REOPENED"), fleetWorker("live", "eeee0002", "S-LIVE")
	reopened.Readmit, live.Live, live.AdmittedBy = clusterstate.SameHardware, true, clusterstate.ByApproval
	c := listingOf(fleetWorker("w1", "eeee0003", "S-W1"), fleetWorker("w2", "eeee0004", "S-W2"), reopened, live)
	c.spec.Inventory = clusterspec.Inventory{controlPlaneRow("cp", ""), workerRow("later", "S-LATER")}
	c.ledger = c.ledger.With(clusterstate.Revocation{Subject: clusterstate.Subject{Node: "stolen"}})
	waiting := func(id, name, serial string, macs ...string) {
		c.waiting = append(c.waiting, clusterstate.Waiting{DeviceID: id, Name: name, Hardware: clusterspec.Hardware{Serial: serial, MACs: macs}})
	}
	waiting("aaaa1111", "new", "S-NEW", "02:00:00:00:00:0a")
	waiting("aaaa2222", "twin", "S-TWIN")
	waiting("bbbb1111", "twin", "S-TWIN")
	waiting("cccc1111", "aaaa1111", "aaaa1111") // It poses as the first.
	waiting("dddd1111", "w2", "S-W2")
	waiting("dddd2222", "reopened", "S-REOPENED")
	waiting("dddd3333", "live", "S-LIVE")

	for _, test := range []struct{ words, name, want string }{
		{"new", "", "aaaa1111 as new;"},
		{"s-new AAAA1 0200.0000.000A 02-00-00-00-00-0A", "", "aaaa1111 as new;"},
		{"aaaa1111", "box", "aaaa1111 as box;"},
		{"w1", "", "eeee0003 as w1;"},
		{"reopened live", "", "dddd2222 as reopened;dddd3333 as live;"},
		{"aaaa", "", "fits 2 machines"},
		{"twin", "", "bbbb1111  twin, waiting, serial S-TWIN"},
		{"bbb", "", "knows no machine"},
		{"neww", "", "did you mean new?"},
		{"aaaa2222 bbbb1111", "", "another machine is approved as twin"},
		{"dddd1111", "", "run 'imgbuild nodes readmit w2' first"},
		{"new", "w1", "the name w1 is taken"},
		{"new", "reopened", "the name reopened is taken"},
		{"new", "live", "the name live is taken"},
		{"new", "cp", "a control plane's name"},
		{"new", "stolen", "is revoked"},
		{"new", "later", "to other hardware"},
		{"w1", "other", "keeps its name"},
		{"later", "", "has not asked to join yet"},
		{"stolen", "", "nodes readmit stolen"},
		{"cp", "", "needs no approval"},
	} {
		t.Run(test.words+" as "+test.name, func(t *testing.T) {
			chosen, err := c.chooseForApproval(strings.Fields(test.words), test.name)
			if err != nil {
				if strings.HasSuffix(test.want, ";") {
					t.Fatal(err)
				}
				wantSaid(t, err.Error(), test.want)
				return
			}
			got := ""
			for _, machine := range chosen {
				got += machine.ID + " as " + machine.Name + ";"
			}
			if got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

package inventory

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const threePlanes = "name,role,address\na,controlplane,192.0.2.1\nb,controlplane,192.0.2.2\nc,controlplane,192.0.2.3\n"

func wantOneProblem(t *testing.T, text string, err error, want string) {
	t.Helper()
	var problems problem.List
	problems.Add(err)
	if len(problems) != 1 || !strings.Contains(problems.Error(), want) || problems[0].Remedy == "" {
		t.Errorf("%q:\n got %v\nwant %s", text, err, want)
	}
}

func TestEachMistakeIsOneProblemOnItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"\n":                   "f: the file is empty",
		"PK\x03\x04\x00":       "save the sheet as CSV",
		"a,worker\n":           "no row names the columns",
		"serial,mac\n":         "f:1: there is no column for the name",
		"Lab\nname,lables\n":   `f:2: "lables" is not a column, but close to one: did you mean labels?`,
		"namr,role\n":          "did you mean name?",
		"name,Serial Numbr\n":  "did you mean serial?",
		"name,MAC (eth0)\n":    "did you mean mac?",
		"name,IP,address\n":    `the columns "IP" and "address" both give the address`,
		"name,note\na,\"b\nc,": "f:2: a cell starts with a double quote",

		"name,labels\na,b=1,c=2":       "f:2: this row has 3 cells",
		"name,labels,note\na,b=1,c=2,": "f:2: this row has 4 cells",
		"name,serial\n,S1":             "f:2: name: this machine has no name",
		"name\nmy box":                 "not a valid node name",
		"name,role\na,master":          "write worker or controlplane",
		"name,pool\na,../b":            "not a valid name for a pool",

		"name,serial\na,To Be Filled By O.E.M.": "give the MAC",
		"name,serial\na,00000000":               "placeholder",
		"name,serial\na,1.23E+11":               "format the column as text",
		"name,serial\na,S\x1b1":                 "is not a serial number",
		"name;mac\na;5,254E+11":                 "format the column as text",
		"name,mac\na,1122334455":                "leading zeros",
		"name,mac\na,52:54:00:ab:cd":            "is not one MAC",
		"name,mac\na,52:54:00:ab:c:def":         "is not one MAC",
		"name,mac\na,00-00-00-00-00-00":         "no machine's MAC",
		"name,tpm\na,9aaae5eee4fbb33e62b9":      "give all 64 digits",
		"name,address\na,192.0.2.300":           "not the address of a machine",
		"name,address\na,127.0.0.1":             "not the address of a machine",
		"name,address\na,192.0.2.0/24":          "cannot be the address",

		"name,labels\na,imgbuild/pool=a":                       "kept for the labels",
		"name,labels\na,node-role.kubernetes.io/control-plane": "pass a worker off",
		"name,labels\na,node-role.kubernetes.io/master=":       "pass a worker off",
		"name,labels\na,kubernetes.io/os=windows":              "the kubelet sets",
		"name,labels\na,b=1 b=2":                               "two values",
		"name,taints\na,b=1":                                   "does not end in a taint's effect",
		"name,taints\na,b=1:NoSchedule b=2:NoSchedule":         "two values",

		"Lab\nname,note\na,\"x\ny\"\n\nA,":              `f:6: name: "a" is on line 3 and again on line 6`,
		"name,serial\na,s1\nb,S1":                       "is on line 2 and again on line 3",
		"name,mac\na,525400ABCDEF\nb,52:54:00:ab:cd:ef": "is on line 2 and again on line 3",
		"name,ip\na,192.0.2.1/24\nb,192.0.2.1":          "is on line 2 and again on line 3",

		threePlanes + "d,controlplane,192.0.2.4":                     "f:5: role: there are 4 control planes",
		strings.Replace(threePlanes, "192.0.2.2", "", 1):             "f:3: address: each of several control planes needs a static address",
		strings.Replace(threePlanes, "controlplane", "ctrlplane", 1): "f:2: role: ",

		"name" + strings.Repeat(",", maxColumns):    "limit of 16384 columns",
		"x,name" + strings.Repeat("\nx", maxRows+1): "rows are not machines",

		"version = 2\n[[machine]]\nnew = 1":                    "f:1: version: the file has format version 2",
		"[[machines]]\nname = 'a'":                             "start each machine with [[machine]]",
		"[machine]\nname = 'a'":                                "in double brackets",
		"[[machine]]\nname = 'a'\nseriel = 'b'":                "f:3: machine[0].seriel: unknown key: did you mean serial?",
		"[[machine]]\nname = 'a'\nserial = 7":                  "f:3: machine[0].serial: this must be text",
		"[[machine]]\nname = 'a'\nlabels = { 'b=c' = '' }":     "is not a valid key",
		"[[machine]]\nname = 'a'\n[[machine]]\n\nname = 'a'\n": "is on line 2 and again on line 5",
	} {
		_, err := Parse("f", []byte(text))
		wantOneProblem(t, text, err, want)
	}
}

func TestRowsAreHeldAgainstTheCluster(t *testing.T) {
	for _, test := range []struct{ endpoint, text, want string }{
		{"192.0.2.10", threePlanes, ""},
		{"api.lab.local", threePlanes, ""},
		{"lab.local", threePlanes, "f:3: role: several control planes cannot share the mDNS name"},
		{"192.0.2.2", threePlanes, "f:3: address: 192.0.2.2 is the cluster's endpoint"},
		{"192.0.2.2", "name,role,ip\na,controlplane,192.0.2.2", ""},
		{"192.0.2.2", "name,ip\na,192.0.2.2", "is the cluster's endpoint"},
		{"192.0.2.2", "name,ip\na,10.244.3.4", "inside the pod_subnet"},
		{"192.0.2.2", "name,ip\na,10.96.3.4", "inside the service_subnet"},
		{"192.0.2.2", "name,ip\na,2001:db8::1", "mix IPv4 and IPv6"},
		{"192.0.2.2", "name,pool\na,gpu\nb,worker\nc,big", `f:4: pool: there is no pool "big"`},
	} {
		file, err := Parse("f", []byte(test.text))
		if err == nil {
			err = file.CheckAgainst(clusterspec.Spec{Pools: map[string]string{"gpu": ""},
				Cluster: nodeconfig.Cluster{Endpoint: test.endpoint + ":6443", PodSubnet: "10.244.0.0/16", ServiceSubnet: "10.96.0.0/12"}})
		}
		if test.want != "" {
			wantOneProblem(t, test.text, err, test.want)
		} else if err != nil {
			t.Errorf("%q: %v", test.text, err)
		}
	}
}

func TestADirectoryHasOneInventory(t *testing.T) {
	dir := t.TempDir()
	add := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	add("Inventory.CSV", cleanCSV)
	if file, err := ReadDir(dir); err != nil || len(file.Rows) != len(cleanRows) {
		t.Errorf("%+v, %v", file, err)
	}
	add(TOMLName, cleanTOML)
	_, err := ReadDir(dir)
	wantOneProblem(t, dir, err, "a cluster has one inventory")
}

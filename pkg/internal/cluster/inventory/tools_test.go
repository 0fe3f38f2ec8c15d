package inventory

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

func TestRowsMustFitThePodSubnet(t *testing.T) {
	const controlPlane = "cp,controlplane\n"
	for _, test := range []struct {
		first, pods string
		workers     int
		change      clusterspec.Spec
		want        string
	}{
		{first: controlPlane, pods: "10.244.0.0/16", workers: 255},
		{first: controlPlane, pods: "10.244.0.0/16", workers: 256, want: "f:258: the cluster has 257 nodes"},
		{pods: "10.244.0.0/16", workers: 256, want: "f:257: the cluster has 257 nodes"},
		{pods: "10.244.0.0/24", workers: 1, want: "f:2: the cluster has 2 nodes"},
		{pods: "fd00:10:244::/56", workers: 300, want: "a /64 for only 256"},
		{pods: "10.244.0.0/16", workers: 300, change: clusterspec.Spec{Network: clusterspec.Network{NoPlugin: true}}},
		{pods: "10.244.0.0/16", workers: 300,
			change: clusterspec.Spec{ControllerManager: clusterspec.Component{Args: map[string]string{"node-cidr-mask-size": "25"}}}},
	} {
		text := []byte("name,role\n" + test.first)
		for i := range test.workers {
			text = fmt.Appendf(text, "box%d,\n", i)
		}
		file, err := Parse("f", text)
		if err != nil {
			t.Fatal(err)
		}
		spec := test.change
		spec.Cluster.PodSubnet = test.pods
		if err := file.CheckAgainst(spec); test.want != "" {
			wantOneProblem(t, test.pods, err, test.want)
		} else if err != nil {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

func TestOtherToolsWaysToWriteANetwork(t *testing.T) {
	want := nodeconfig.Network{Address: "192.0.2.21/25", Gateway: "192.0.2.1", DNS: []string{"192.0.2.53", "192.0.2.54"}}
	for _, text := range []string{
		"hostname,ip_address,netmask,gateway,nameservers,disk\na,192.0.2.21,255.255.255.128,192.0.2.1,192.0.2.53|192.0.2.54,/dev/sda",
		"name,ip,Subnet Mask,GW,DNS 1,DNS 2\na,192.0.2.21,255.255.255.128,192.0.2.1,192.0.2.53,192.0.2.54",
		"name,ip,Prefix Length,IPv4 Gateway,Primary DNS,Secondary DNS\na,192.0.2.21,25,192.0.2.1,192.0.2.53,192.0.2.54",
		"name,ip,CIDR,gateway,dns\na,192.0.2.21,/25,192.0.2.1,192.0.2.53 192.0.2.54",
		"name,ip,Network,Subnet,gateway,dns\na,192.0.2.21,office,192.0.2.0/25,192.0.2.1,192.0.2.53 192.0.2.54",
		"name,ip,Subnet,netmask,gateway,dns\na,192.0.2.21/25,192.0.2.0,255.255.255.128,192.0.2.1,192.0.2.53 192.0.2.54",
		"name,ip,gateway,dns\na,192.0.2.21/255.255.255.128,192.0.2.1,192.0.2.53 192.0.2.54",
		"name,ip,gateway,dns\na,192.0.2.21 255.255.255.128,192.0.2.1,\"['192.0.2.53', '192.0.2.54']\"",
	} {
		file, err := Parse("f", []byte(text))
		if err != nil || !reflect.DeepEqual(file.setups[0].Network, want) {
			t.Errorf("%q: %+v, %v", text, file.setups, err)
		}
	}
	for _, text := range []string{
		"name,ip,netmask\na,192.0.2.21,255.255.255.128\nb,,255.255.255.128",
		"[[machine]]\nname = 'a'\naddress = '192.0.2.21/255.255.255.128'",
	} {
		if file, err := Parse("f", []byte(text)); err != nil || file.Rows[0].Address.String() != want.Address {
			t.Errorf("%q: %+v, %v", text, file.Rows, err)
		}
	}
}

func TestWhatCouldBeMisreadIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"name,ip,netmask\na,192.0.2.21,255.0.255.0":      "f:2: netmask: \"255.0.255.0\" is not a netmask",
		"name,ip,netmask\na,192.0.2.21/24,255.255.0.0":   "the address has /24, and the netmask /16",
		"name,ip,netmask\na,192.0.2.128,255.255.255.128": "cannot be the address",
		"name,ip,subnet\na,192.0.2.21,198.51.100.0/24":   "is outside",
		"name,labels\na,site=New York":                   `"site=New York" is one label with a space, or two labels`,
		"name,labels\na,rack=1 place=server room 2":      `"place=server room"`,
		"name,labels\na,Rack Unit=12":                    `"Rack Unit=12"`,
		"name,labels\na,\"site=Washington, DC\"":         `"site=Washington, DC" is one label with a comma`,
		"name,labels\na,High Memory":                     `"High Memory"`,
	} {
		_, err := Parse("f", []byte(text))
		wantOneProblem(t, text, err, want)
	}
}

func TestLabelsThatAreClearlyApart(t *testing.T) {
	want := map[string]string{"rack": "a1", "gpu": ""}
	for _, labels := range []string{"rack=a1|gpu", "rack=a1, gpu", "rack=a1; gpu", "rack=a1 gpu=", "gpu rack=a1", "rack=a1\ngpu"} {
		file, err := Parse("f", []byte("name,role,labels\na,,\""+labels+"\""))
		if err != nil || !reflect.DeepEqual(file.Rows[0].Labels, want) {
			t.Errorf("%q: %+v, %v", labels, file.Rows, err)
		}
	}
	file, err := Parse("f", []byte("name,labels\na,rack=a1 example.com/gpu"))
	if err != nil || !strings.Contains(fmt.Sprint(file.Rows[0].Labels), "example.com/gpu") {
		t.Errorf("%+v, %v", file.Rows, err)
	}
}

package inventory

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const cleanCSV = Header +
	"cp1,controlplane,,52:54:00:ab:0c:01,192.0.2.11/24,,,\n" +
	"box1,worker,007A,,192.0.2.21,rack=a1 node-role.kubernetes.io/gpu=,gpu=yes:NoSchedule slow:NoExecute,gpu\n"

const cleanTOML = `[[machine]]
name = "cp1"
role = "controlplane"
mac = "52:54:00:ab:0c:01"
address = "192.0.2.11/24"

[[machine]]
name = "box1"
serial = "007A"
address = "192.0.2.21"
labels = { rack = "a1", "node-role.kubernetes.io/gpu" = "" }
taints = ["gpu=yes:NoSchedule", "slow:NoExecute"]
pool = "gpu"
`

var cleanRows = clusterspec.Inventory{
	{Name: "cp1", Role: nodeconfig.ControlPlane, MAC: "52:54:00:ab:0c:01", Address: netip.MustParsePrefix("192.0.2.11/24")},
	{Name: "box1", Role: nodeconfig.Worker, Serial: "007A", Address: netip.MustParsePrefix("192.0.2.21/32"), Pool: "gpu",
		Labels: map[string]string{"rack": "a1", "node-role.kubernetes.io/gpu": ""},
		Taints: []nodeconfig.Taint{{Key: "gpu", Value: "yes", Effect: "NoSchedule"}, {Key: "slow", Effect: "NoExecute"}}},
}

func TestEverySpellingGivesTheSameRows(t *testing.T) {
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cleanCSV) }
	const labels = "rack=a1 node-role.kubernetes.io/gpu="
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(edit(",", "\t", "\n", "\r\n"))
	codePage, _ := charmap.Windows1252.NewEncoder().String("Büro\n" + edit(",", ";"))
	for name, text := range map[string]string{
		"clean":          cleanCSV,
		"toml":           cleanTOML,
		"toml, version":  "\ufeff# ours\nversion = 1\n" + cleanTOML,
		"semicolons":     "\ufeffsep=;\r\n" + edit(",", ";", "\n", "\r\n"),
		"unicode text":   utf16,
		"code page":      codePage,
		"titles":         "Node,,\n\"Racks, 19\"\"\",,\n,,\n\n" + cleanCSV + ",,,,,,,\n \n",
		"comments":       "# the \"old\" lab\n" + cleanCSV + "#box9,worker\n" + Header,
		"synonyms":       edit(Header, "Host Name,ROLE,S/N,MAC Address,IP,Labels (optional),Taint,\"Node\nPool\"\n"),
		"fenced":         "```csv\n" + cleanCSV + "```\n",
		"padding":        edit(",", " ,\u00a0"),
		"own columns":    edit(Header, "#,Rack,Notes,"+Header, "cp1,", "#1,a,\"two\nlines\",cp1,", "box1,", "#2,b,19\" deep,box1,"),
		"offset":         edit("name,", ",name,", "cp1,", ",cp1,", "box1,", ",box1,"),
		"ragged":         edit(",,,\n", "\n", ",gpu\n", ",gpu,,"),
		"case":           edit("cp1,controlplane", "CP1,Control-Plane", "worker", "", ",gpu\n", ",GPU\n"),
		"guarded":        edit("007A", `"=""007A"""`, "cp1", "'cp1"),
		"label commas":   edit(labels, `"rack = a1, node-role.kubernetes.io/gpu"`),
		"label lines":    edit(labels, "\"node-role.kubernetes.io/gpu= rack=a1;\nrack=a1\"", "gpu=yes:", "gpu= yes: "),
		"mac, dashes":    edit("52:54:00:ab:0c:01", "52-54-00-AB-0C-01"),
		"mac, Cisco":     edit("52:54:00:ab:0c:01", "5254.00ab.0c01"),
		"mac, bare":      edit("52:54:00:ab:0c:01", "525400AB0C01"),
		"mac, no zeros":  edit("52:54:00:ab:0c:01", "52:54:0:ab:c:1"),
		"mac, PXE":       edit("52:54:00:ab:0c:01", "01-52-54-00-ab-0c-01"),
		"mac, en dashes": edit("52:54:00:ab:0c:01", "52–54–00–ab–0c–01"),
	} {
		if file, err := Parse("inventory", []byte(text)); err != nil || !reflect.DeepEqual(file.Rows, cleanRows) {
			t.Errorf("%s: %+v, %v", name, file.Rows, err)
		}
	}
}

func TestWhatIsPassedOverIsNamed(t *testing.T) {
	file, err := Parse("f", []byte("Location,name,BMC IP,Node type\nRack 1,,,\nhere,a,10.0.0.1,big\n"))
	want := []string{`"Location"`, `"BMC IP"`, `"Node type"`, "f:2: this row"}
	if err != nil || len(file.Notices) != len(want) || !reflect.DeepEqual(file.Rows, clusterspec.Inventory{{Name: "a", Role: nodeconfig.Worker}}) {
		t.Fatalf("%+v, %v", file, err)
	}
	for i, notice := range file.Notices {
		if !strings.Contains(notice.Error(), want[i]) {
			t.Errorf("got %v, want %s", notice, want[i])
		}
	}
}

func TestASpreadsheetsTotalIsNoMachine(t *testing.T) {
	const table = "Site,name,role,serial,Price\nhere,a,,,$90.00\n"
	for row, machines := range map[string]int{
		",Total,,,": 1, ",Total,1,1,$90.00": 1, "Total,1,,,": 1, ",Grand Total:,,,": 1, ",TOTAL: 1 machine,,,": 1,
		",total,worker,,": 2, ",total,,20250417,": 2, "Total,b,,,": 2, ",total-1,,,": 2,
	} {
		file, err := Parse("f", []byte(table+row+"\n"))
		if named := strings.Contains(file.Notices.Error(), "f:3: this row is a total"); err != nil || len(file.Rows) != machines || named != (machines == 1) {
			t.Errorf("%s: %+v, %v, %v", row, file.Rows, file.Notices, err)
		}
	}
}

func TestTheLargestInventoryIsReadAndNoLargerOne(t *testing.T) {
	for format, row := range map[string]string{
		"name,serial,labels\n": "box%d,S%[1]d,rack=%[1]d\n",
		"version = 1\n":        "[[machine]]\nname = 'box%d'\nserial = 'S%[1]d'\nlabels.rack = %[1]d\n",
	} {
		text := []byte(format)
		for i := range maxRows {
			text = fmt.Appendf(text, row, i)
		}
		if file, err := Parse("f", text); err != nil || len(file.Rows) != maxRows {
			t.Errorf("%d rows, %v", len(file.Rows), err)
		}
		if _, err := Parse("f", fmt.Appendf(text, row, maxRows)); err == nil || !strings.Contains(err.Error(), "limit of 10000 machines") {
			t.Errorf("one more gives %v", err)
		}
	}
}

func TestADamagedFileGetsARemedy(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const slips = "\"',;=[]{}#\n\t .:/-"
	for range 1000 {
		text := []byte([]string{cleanCSV, cleanTOML}[random.IntN(2)])
		for range 3 {
			text[random.IntN(len(text))] = slips[random.IntN(len(slips))]
		}
		_, err := Parse("f", text)
		var problems problem.List
		problems.Add(err)
		for _, p := range problems {
			if p.File != "f" || p.Remedy == "" {
				t.Fatalf("%+v, for:\n%s", p, text)
			}
		}
	}
}

package debian

import "testing"

func TestPackageAccountGetsTheSameIDWhateverElseIsInstalled(t *testing.T) {
	isFixed := func(name string) bool { return name == "sshd" }
	alone := planIDs(map[int]string{0: "root", 100: "statd", 994: "sshd", 65534: "nobody"}, nil, isFixed)
	among := planIDs(map[int]string{100: "_chrony", 101: "_rpc", 102: "statd"}, map[string]int{"_rpc": 333}, isFixed)
	if len(alone) != 1 || alone[100] != among[102] || among[100] == among[102] || among[101] != 333 {
		t.Errorf("alone: %v, among others: %v", alone, among)
	}
	if crowded := planIDs(map[int]string{100: "statd"}, map[string]int{"ops": alone[100]}, isFixed); crowded[100] == alone[100] {
		t.Error("statd takes the ID that the blueprint gives to another user")
	}
}

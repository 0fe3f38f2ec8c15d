package skew

import (
	"fmt"
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	nodes := func(prefix, versions string) (all []Node) {
		for i, version := range strings.Fields(versions) {
			all = append(all, Node{fmt.Sprint(prefix, i), version})
		}
		return all
	}
	for _, c := range []struct{ servers, kubelets, want string }{
		{"v1.34.0", "v1.34.9 v1.31.0", ""},
		{"1.33.4 v1.34.3-eks", "v1.33.9 v1.31.0 unknown", ""},
		{"1.10.0", "1.9.0", ""},
		{"1.35.0 1.33.0", "", "cp0 would have 1.35 beside 1.33 on cp1"},
		{"1.34.0 1.33.0", "1.33.0 1.34.0", "w1 would have 1.34 while cp1 has 1.33"},
		{"1.33.0 1.34.0", "1.30.9", "w0 would have 1.30 while cp1 has 1.34: upgrade w0 first"},
	} {
		if err := Check(nodes("cp", c.servers), nodes("w", c.kubelets)); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

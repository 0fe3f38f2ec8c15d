package label

import (
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	for pair, allowed := range map[string]bool{
		"rack=a1":                            true,
		"example.com/rack=":                  true,
		"kubernetes.io=x":                    true,
		"notkubernetes.io/a=b":               true,
		"topology.kubernetes.io/zone=a":      true,
		"a.node.kubernetes.io/b=c":           true,
		"imgbuild/role=worker":               true,
		"node-role.kubernetes.io/worker=":    false,
		"node-restriction.kubernetes.io/a=b": false,
		"topology.kubernetes.io/rack=a":      false,
		"k8s.io/a=b":                         false,
		"=a":                                 false,
		"rack=a b":                           false,
		"rack=a,b":                           false,
		"rack=" + strings.Repeat("a", 64):    false,
	} {
		key, value, _ := strings.Cut(pair, "=")
		if err := Check(key, value); (err == nil) != allowed {
			t.Errorf("%s: %v", pair, err)
		}
	}
}

func TestCheckCustomKeepsTheAgentsPrefixes(t *testing.T) {
	for key, allowed := range map[string]bool{"imgbuild/role": false, "hardware.imgbuild/gpu": false, "k8s.io/a": false, "my.imgbuild/a": true} {
		if err := CheckCustom(key, "x"); (err == nil) != allowed {
			t.Errorf("%s: %v", key, err)
		}
	}
}

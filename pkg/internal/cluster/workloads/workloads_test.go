package workloads

import (
	"encoding/json"
	"fmt"
	"regexp"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/testutil/testneed"
)

func TestReasons(t *testing.T) {
	const deployment = `{"metadata":{"uid":"w"},"spec":{"replicas":1,"selector":{"matchLabels":{"app":"web"}}}%s}`
	waiting := func(reason, more string) string {
		return `"spec":{"nodeName":"n1"},"status":{"containerStatuses":[{"name":"c","image":"web:1","state":{"waiting":{"reason":"` + reason + `","message":"why"}}` + more + `}]}`
	}
	for _, c := range []struct{ status, pod, want string }{
		{`,"status":{"readyReplicas":1,"updatedReplicas":1}`, "", " false"},
		{"", "", "its pods have yet to be made false"},
		{`,"status":{"conditions":[{"type":"ReplicaFailure","status":"True","message":"quota"}]}`, "", "quota true"},
		{"", waiting("ContainerCreating", ""), "the pod p is not ready false"},
		{`,"status":{"readyReplicas":1}`, waiting("ImagePullBackOff", ""), "the node n1 lacks the image web:1.* true"},
		{"", waiting("CreateContainerConfigError", ""), "why true"},
		{"", waiting("CrashLoopBackOff", `,"lastState":{"terminated":{"exitCode":3,"reason":"Error"}}`), `the container c ends with code 3 .*logs p -c c' true`},
		{"", `"status":{"conditions":[{"reason":"Unschedulable","message":"taint"}]}`, "no node fits: taint true"},
		{"", `"spec":{"volumes":[{"persistentVolumeClaim":{"claimName":"data"}}]}`, "its claim data has no volume: no such class true"},
	} {
		var w workload
		testneed.Must(t, json.Unmarshal(fmt.Appendf(nil, deployment, c.status), &w))
		n := &namespace{claimWarnings: map[string]string{"data": "no such class"}}
		if c.pod != "" {
			n.pods = make([]corev1.Pod, 1)
			testneed.Must(t, json.Unmarshal([]byte(`{"metadata":{"name":"p","labels":{"app":"web"}},`+c.pod+"}"), &n.pods[0]))
		}
		reason, stuck := n.explain("Deployment", w, time.Time{})
		if got := fmt.Sprintf("%s %v", reason, stuck); !regexp.MustCompile("^" + c.want + "$").MatchString(got) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

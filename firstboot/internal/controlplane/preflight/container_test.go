package preflight

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
)

func TestOnlyTheCopyOfTheDataCanBeWritten(t *testing.T) {
	copied := t.TempDir()
	const pod = `
spec:
  containers:
    - image: localhost/imgbuild/etcd:3.7.5-0
      command: [etcd, --data-dir=/var/lib/etcd]
      volumeMounts: [{name: data, mountPath: /var/lib/etcd}, {name: logs, mountPath: "/a,b"}, {name: absent, mountPath: /c}]
  volumes:
    - {name: data, hostPath: {path: /var/lib/etcd}}
    - {name: logs, hostPath: {path: /}}
    - {name: absent, hostPath: {path: /no/such/folder}}
`
	c, err := containerOf(kubeadm.Etcd, []byte(pod), etcd.Data(copied))
	want := []string{"--mount", "type=bind,src=" + copied + ",dst=/var/lib/etcd,options=rbind:rw", "--mount", `type=bind,src=/,"dst=/a,b",options=rbind:ro`}
	if err != nil || !slices.Equal(c.options, want) || c.words[len(c.words)-1] != "--force-new-cluster" {
		t.Errorf("got %q, %q and %v", c.options, c.words, err)
	}
}

func TestAnExitIsExplainedByTheLastComplaint(t *testing.T) {
	c := container{image: "localhost/imgbuild/etcd:3.5.16-0"}
	for log, want := range map[string]string{
		"flag provided but not defined: -feature-gates\nUsage:\n  etcd [flags]\n":                               "etcd 3.5.16-0 refuses its flags or the data: flag provided but not defined: -feature-gates",
		"E0101 1.2 1 a.go:1] passing\nE0101 1.3 1 run.go:72] \"command failed\" err=\"unknown gate\"\n":         `: "command failed" err="unknown gate"`,
		`{"level":"fatal","ts":"1","msg":"discovery failed","error":"too new","stacktrace":"main.main"}` + "\n": `: "msg":"discovery failed","error":"too new"`,
		"": "it gives no reason",
	} {
		err := c.explainExit(log)
		if _, final := errors.AsType[Rejection](err); !final || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, final := errors.AsType[Rejection](c.explainExit("ctr: no space left on device\n")); final {
		t.Error("a container that did not start counts against its program")
	}
}

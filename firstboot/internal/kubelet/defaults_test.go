package kubelet

import (
	"strings"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/testutil/testneed"
)

func TestDefaultsGiveWayToTheUsersSettingsAsAGroup(t *testing.T) {
	const shutdown, reserved = "shutdownGracePeriod: 30s", "systemReserved:"
	for name, c := range map[string]struct {
		pool, file, content       string
		wantShutdown, wantReserve bool
	}{
		"nothing":               {wantShutdown: true, wantReserve: true},
		"other keys, a comment": {pool: "maxPods: 200\n# kubeReserved: {}\n", wantShutdown: true, wantReserve: true},
		"a pool's periods":      {pool: "shutdownGracePeriodByPodPriority: [{priority: 0, shutdownGracePeriodSeconds: 9}]", wantReserve: true},
		"a drop-in's reserve":   {file: dropInDir + "/10-own.conf", content: `{"kubeReserved": {"cpu": "1"}}`, wantShutdown: true},
		"a flag":                {file: extraFlagsPath, content: "KUBELET_EXTRA_ARGS=--reserved-cpus=0", wantShutdown: true},
		"a pool that is gone":   {file: PoolPath, content: "kubeReserved: {cpu: 1}", wantShutdown: true, wantReserve: true},
	} {
		m := nodetest.NewMachine(t)
		if c.file != "" {
			m.Write(c.file, c.content)
		}
		_, err := Configure(m.Root, Settings{Name: "n1", PoolConfig: c.pool})
		testneed.Must(t, err)
		if config := m.Read(ConfigPath); strings.Contains(config, shutdown) != c.wantShutdown || strings.Contains(config, reserved) != c.wantReserve {
			t.Errorf("%s gives\n%s", name, config)
		}
	}
}

func TestReserveGrowsWithTheMemory(t *testing.T) {
	for totalKiB, want := range map[string]string{"980000": "192Mi", "8100000": "416Mi", "528000000": "2048Mi"} {
		m := nodetest.NewMachine(t)
		m.Write("/proc/meminfo", "MemTotal:       "+totalKiB+" kB\nMemFree: 1 kB\n")
		_, err := Configure(m.Root, Settings{Name: "n1"})
		testneed.Must(t, err)
		if config := m.Read(ConfigPath); !strings.Contains(config, "memory: "+want) {
			t.Errorf("%s kB gives\n%s", totalKiB, config)
		}
	}
}

package upgrade

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"

	"imgbuild/internal/api/release"
	"imgbuild/internal/osimage/proxyenv"
	"imgbuild/internal/testutil/testneed"
)

// Only the proxy knows the repository's name. The agent fetches a delta itself, and ostree the single objects.
func TestUpgradesGoThroughTheProxy(t *testing.T) {
	testneed.Programs(t, "ostree")
	// Go reads the proxy's variables once in a process.
	if os.Getenv("IMGBUILD_TEST_ALONE") == "" {
		t.Parallel()
		alone := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		alone.Env = append(os.Environ(), "IMGBUILD_TEST_ALONE=1")
		if output, err := alone.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	b := newBox(t, worker)
	b.ctx = t.Context() // ostree needs real sockets.
	proxy := httptest.NewServer(http.FileServer(http.Dir(b.repo.dir)))
	defer proxy.Close()
	b.Write(proxyenv.Path, string(proxyenv.Text(proxy.URL, []string{"localhost"})))
	must(t, proxyenv.Load(b.Root))

	for _, withDelta := range []bool{true, false} {
		next := b.repo.add(worker)
		if !withDelta {
			next.Deltas = nil
			b.repo.publish(b.repo.sign(next))
		}
		must(t, b.upgrade(Request{Source: release.Source("http://releases.invalid")}))
		b.settle()
		b.expectAtRest(next.Commit)
	}
}

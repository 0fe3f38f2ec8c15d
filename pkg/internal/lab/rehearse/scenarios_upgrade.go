package rehearse

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/release"
	"imgbuild/internal/kube/records"
	"imgbuild/pkg/internal/upgrade/publish"
	"imgbuild/pkg/nodeconfig"
)

// brokenUpgrade has the guest make the commit, since a disk image does not give its tree away. From the
// signature on, all is as in a real rollout.
func brokenUpgrade(ctx context.Context, s *stage) error {
	inbox, err := s.listen()
	if err != nil {
		return err
	}
	objects := make(chan []byte, 1)
	go func() {
		if conn, err := inbox.Accept(); err == nil {
			defer conn.Close()
			object, _ := io.ReadAll(io.LimitReader(conn, 1<<20)) // One that is cut short names no commit.
			objects <- object
		}
	}()
	first := s.worker.info.Commit
	runs := func(node *corev1.Node) bool {
		return releaseOf(node).Running.Commit == first && !node.Spec.Unschedulable
	}
	g, _, err := s.join(ctx, setup{files: plant("release.sh", fmt.Appendln(nil, first, hostIP, inbox.Addr().(*net.TCPAddr).Port))}, runs)
	if err == nil {
		err = g.await(ctx, "it to make the broken release", func([]string) bool { return len(objects) > 0 })
	}
	if err != nil {
		return err
	}
	commit, err := s.rollOut(ctx, <-objects)
	if err != nil {
		return err
	}
	if err := g.awaitLine(ctx, "the release to be tried", `is on trial`); err != nil {
		return err
	}
	if err := g.awaitLine(ctx, "the release to be rolled back", `was rolled back`); err != nil {
		return err
	}
	_, err = g.awaitReady(ctx, runs, func(node *corev1.Node) bool {
		_, rejected := clusterstate.RejectionOf(commit, releaseOf(node).Rejected)
		return rejected
	})
	return err
}

func releaseOf(node *corev1.Node) clusterstate.NodeRelease {
	report, _ := clusterstate.Decode[clusterstate.NodeRelease](node.Annotations[clusterstate.ReleaseAnnotation]) // It may have none yet.
	return report
}

// rollOut signs a commit, serves it and has the controller bring it to the guest.
func (s *stage) rollOut(ctx context.Context, object []byte) (commit string, err error) {
	path, err := s.cluster.ReleaseKeyPath()
	if err != nil {
		return "", err
	}
	key, err := publish.ReadKey(path)
	if err != nil {
		return "", err
	}
	commit, image := fmt.Sprintf("%x", sha256.Sum256(object)), s.worker.info.Image
	signed, signErr := release.Sign(release.Release{
		Sequence: 1, Role: image.Role, Name: image.Name, Label: image.Release, Distro: image.Distro, Arch: image.Arch, Kubernetes: image.Kubernetes,
		Created: image.Created, Published: time.Now(), Commit: commit, CommitSignature: ed25519.Sign(key, object),
	}, key)
	index, indexErr := release.Index{Releases: []release.Signed{signed}}.Encode()
	listener, err := s.listen()
	if err := errors.Join(signErr, indexErr, err); err != nil {
		return "", err
	}
	files := map[string][]byte{"/" + release.IndexFile: index, "/" + release.CommitPath(commit): object, "/config": []byte(publish.OSTreeConfig)}
	go func() { // It ends with its listener.
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if files[r.URL.Path] == nil {
				w.WriteHeader(http.StatusNotFound)
			}
			_, _ = w.Write(files[r.URL.Path])
		}))
	}()
	s.sayf("the broken release is rolled out")
	rollout := clusterstate.Rollout{
		Version: clusterstate.Version, Release: 1, Wave: 1, MaxFailures: 1, Timeout: time.Hour,
		Orders:  clusterstate.Orders{ID: "rehearsal", URL: release.Source("http://" + listener.Addr().String()), ReadyTimeout: 5 * time.Minute},
		Targets: []clusterstate.Target{{Sequence: 1, Commit: commit}},
		Nodes:   []clusterstate.Turn{{Name: guestName, Role: nodeconfig.Worker}},
	}
	_, err = records.Write(ctx, s.api.Kube(), clusterstate.RolloutName, "", records.Stored[clusterstate.Rollout]{Record: rollout})
	return commit, err
}

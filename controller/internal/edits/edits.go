// Package edits pushes the edits that this control plane's agent has read from a USB stick.
package edits

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/envelope"
	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const (
	lookInterval = 2 * time.Second
	// imagesTimeout bounds the wait for the nodes to fetch the images, and applyTimeout that for the manifests.
	imagesTimeout = 15 * time.Minute
	applyTimeout  = 3 * time.Minute
	// copyTime is more than the agent takes from a stick's first image to its edits.
	copyTime = time.Hour
)

// Run returns when ctx ends. After a restart it begins the pending edits again.
func Run(ctx context.Context, cluster *view.View, authority *clustertls.Authority) {
	for backoff.Sleep(ctx, lookInterval) {
		text, err := os.ReadFile(stickedits.PendingPath)
		if err != nil {
			pruneArchives(cluster.Spec().Images, copyTime)
			continue
		}
		var verdict string
		err = view.Retry(ctx, "push the edits from a stick", func() (err error) {
			verdict, err = take(ctx, cluster, authority, text)
			if refused, ok := errors.AsType[refusal](err); ok {
				verdict, err = "refused: "+refused.Error(), nil
			}
			return err
		})
		if err != nil {
			return
		}
		slog.Info("dealt with the edits from a stick", "verdict", verdict)
		if site, err := readSite(ctx, cluster.Client); err == nil { // The picture may lag.
			pruneArchives(site.spec.Images, 0)
		}
		if _, err := fileio.Keep(stickedits.VerdictPath, []byte(verdict), 0o600); errors.Join(err, fileio.Remove(stickedits.PendingPath)) != nil {
			slog.Warn("cannot hand the verdict on the edits to the agent")
		}
	}
}

// refusal is an error that another try would only repeat.
type refusal struct{ error }

func take(ctx context.Context, cluster *view.View, authority *clustertls.Authority, text []byte) (verdict string, _ error) {
	edits, next, err := open(text, authority)
	if err != nil {
		return "", refusal{err}
	}
	site, err := readSite(ctx, cluster.Client)
	if err != nil {
		return "", err
	}
	if site.history.Newest().Equal(edits.Time) {
		return "the site has " + edits.String() + " already", nil
	}
	if err := check(edits, next, site, time.Now()); err != nil {
		return "", refusal{fmt.Errorf("%s: %w", edits, err)}
	}
	// Revocations go first, so that a key is never let in ahead of its revocation.
	err = records.Edit(ctx, cluster.Client, clusterstate.RevocationsName, func(stored *records.Stored[clusterstate.Revocations]) error {
		if !edits.Revocations.IsEmpty() {
			stored.Record = stored.Record.Merge(edits.Revocations)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	// Then the images, so that no pod is replaced by one that cannot start.
	if all := withImagesOf(edits, site.spec.Images); len(edits.Images) > 0 {
		if clusterspec.DigestOfImages(all) != clusterspec.DigestOfImages(site.spec.Images) {
			site.spec.Images = all
			if err := records.PushSpec(ctx, cluster.Client, site.secret, site.spec, nil); err != nil {
				return "", err
			}
			return take(ctx, cluster, authority, text)
		}
		_ = backoff.Poll(ctx, imagesTimeout, func() error { return lacksImages(cluster, all) }) // 'cluster status' names those that are late.
	}
	next = merge(edits, next, site.spec)
	push := clusterstate.Push{Time: edits.Time, By: edits.By + " (by stick)", Commits: edits.Commits[:min(len(edits.Commits), clusterstate.CommitsPerPush)], Everything: true}
	if err := records.PushSpec(ctx, cluster.Client, site.secret, next, site.history.With(push)); err != nil {
		return "", err
	}
	return "applied " + edits.String() + awaitManifests(ctx, cluster, next.Digest()), nil
}

func open(text []byte, authority *clustertls.Authority) (edits stickedits.Edits, spec clusterspec.Spec, err error) {
	if edits, err = stickedits.Open(text, authority.Trusted()); err != nil {
		return edits, spec, err
	}
	keys, err := envelope.KeysOnNode(stickedits.KeyPurpose, authority)
	if err != nil {
		return edits, spec, err
	}
	content, err := keys.Open(bytes.NewReader(edits.Spec))
	if err != nil {
		return edits, spec, problem.Errorf("%s cannot be read, as %w", edits, err).WithRemedy("run 'imgbuild cluster apply' once")
	}
	encoded, err := io.ReadAll(content)
	if err == nil {
		spec, err = clusterspec.Decode(encoded)
	}
	return edits, spec, err
}

// site is the cluster's Spec as the API has it now.
type site struct {
	secret  *corev1.Secret
	spec    clusterspec.Spec
	history clusterstate.History
}

func readSite(ctx context.Context, client *kubeclient.Client) (s site, err error) {
	if s.secret, err = client.Secrets(clusterstate.Namespace).Get(ctx, clusterstate.SpecSecret, metav1.GetOptions{}); err != nil {
		return s, err
	}
	if s.spec, err = clusterspec.Decode(s.secret.Data[clusterstate.SpecKey]); err != nil {
		return s, refusal{err}
	}
	if s.spec, err = records.ReadParts(ctx, client, s.spec); errors.Is(err, clusterspec.ErrDamagedParts) {
		err = refusal{err}
	}
	s.history = clusterstate.HistoryIn(s.secret.Data)
	return s, err
}

// awaitManifests returns the end of a verdict.
func awaitManifests(ctx context.Context, cluster *view.View, digest string) string {
	var applied clusterstate.Applied
	err := backoff.Poll(ctx, applyTimeout, func() error {
		stored, _ := view.Read[clusterstate.Applied](cluster, clusterstate.AppliedName) // One that is damaged has no digest.
		if applied = stored.Record; applied.SpecDigest != digest {
			return errors.New("its manifests are still being applied")
		}
		return nil
	})
	switch {
	case err != nil:
		return ", and " + err.Error()
	case len(applied.Problems) > 0:
		return ", but for " + strings.Join(applied.Problems, "; ")
	}
	return ""
}

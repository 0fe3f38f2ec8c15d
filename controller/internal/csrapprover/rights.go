package csrapprover

import (
	"context"
	"embed"
	"encoding/json"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"imgbuild/controller/internal/applier"
	"imgbuild/controller/internal/audit"
	"imgbuild/controller/internal/view"
	"imgbuild/internal/kube/kubeclient"
)

const (
	bindingsPath = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
	// grantInterval is how soon rights that somebody has deleted are back.
	grantInterval = 5 * time.Minute
)

// autoApprovals let any token become any node, and a revoked node renew for ever. kubeadm
// makes them at init and again at each upgrade.
var autoApprovals = []string{"kubeadm:node-autoapprove-bootstrap", "kubeadm:node-autoapprove-certificate-rotation"}

//go:embed objects
var objects embed.FS

// GrantRights gives the tokens from enrolment what a kubelet and its agent need to join.
func GrantRights(ctx context.Context, client *kubeclient.Client) error {
	return applier.Files(ctx, client, objects)
}

// KeepRights keeps those rights, and keeps kubeadm's auto-approval away, until ctx ends.
func KeepRights(ctx context.Context, client *kubeclient.Client, trail *audit.Log) {
	var watches sync.WaitGroup
	defer watches.Wait()
	keep := func(what string, pause time.Duration, work func() error) {
		watches.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) { _ = view.Retry(ctx, what, work) }, pause) // Retry fails only when ctx ends.
		})
	}
	keep("grant the rights to join", grantInterval, func() error { return GrantRights(ctx, client) })
	for _, name := range autoApprovals {
		keep("watch for "+name, time.Second, func() error { return deleteOnSight(ctx, client, name, trail) })
	}
}

// deleteOnSight returns when the watch ends. A new watch begins with what is there.
func deleteOnSight(ctx context.Context, client *kubeclient.Client, name string, trail *audit.Log) error {
	stream, err := client.REST().Get().AbsPath(bindingsPath).SetHeader("Accept", runtime.ContentTypeJSON).
		Param("watch", "true").Param("fieldSelector", "metadata.name="+name).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); events.More(); {
		var event struct{ Type watch.EventType }
		if err := events.Decode(&event); err != nil {
			return err
		}
		if event.Type != watch.Added {
			continue
		}
		if err := client.REST().Delete().AbsPath(bindingsPath, name).Do(ctx).Error(); err == nil {
			trail.Record(audit.Event{Kind: audit.Guard, Outcome: "deleted", Reason: "auto-approval", Changed: true, Object: name})
		} else if !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

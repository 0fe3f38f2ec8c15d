// Package journal gets a node's journal through the API. It asks on the Node, and reads the answer from the kubelet.
package journal

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/terminal"
)

const (
	pollInterval = 700 * time.Millisecond
	// answerTimeout allows for a node that is trying new settings.
	answerTimeout = 90 * time.Second
	chunkSize     = 1 << 20
)

// Copy writes the answer to a request, in whole lines that are safe to print. It needs an admin.
func Copy(ctx context.Context, kube *kubeclient.Client, name string, request clusterstate.LogsRequest, out io.Writer) error {
	if err := checkNode(ctx, kube, name); err != nil {
		return err
	}
	r := reader{kube: kube, node: name, id: strings.ToLower(rand.Text()[:12]), out: out}
	key := clusterstate.LogsAnnotationPrefix + r.id
	if err := kube.Annotate(ctx, name, key, request.String()); err != nil {
		return err
	}
	defer func() { _ = kube.Annotate(context.WithoutCancel(ctx), name, key, "") }() // Otherwise it expires.
	for start := time.Now(); backoff.Sleep(ctx, pollInterval); {
		// The end is read first, so that nothing written before it is missed.
		failure, ended, err := r.get(ctx, r.id+clusterstate.LogsEndSuffix, 0)
		if err == nil {
			err = r.copyMore(ctx)
		}
		switch {
		case err != nil:
			return err
		case ended && len(failure) > 0:
			return fmt.Errorf("%s: %s", name, terminal.Short(string(failure), 500))
		case ended:
			return nil
		case !r.begun && time.Since(start) > answerTimeout:
			return problem.Errorf("%s does not answer", name).WithRemedy("see 'imgbuild cluster status', and check that no pool switches enableSystemLogHandler off")
		case time.Since(start) > time.Duration(request.Renewals+1)*clusterstate.LogsLife/3:
			request.Renewals++
			if err := kube.Annotate(ctx, name, key, request.String()); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func checkNode(ctx context.Context, kube *kubeclient.Client, name string) error {
	node, err := kube.Nodes().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return problem.New("the cluster has no node "+name, "see 'imgbuild nodes list'")
	case err != nil:
		return err
	case kubeclient.ReadyCondition(*node).Status == corev1.ConditionUnknown:
		return problem.New(name+" is off, or does not reach the cluster", "see its console, or plug in a stick from 'imgbuild stick write --reports'")
	case !clusterstate.ReportIn(node.Annotations).TakesOrders:
		return problem.New(name+" is still joining, or has a release that gives no logs through the API", "upgrade it, or use 'imgbuild nodes gather', which also tries SSH")
	}
	return nil
}

type reader struct {
	kube     *kubeclient.Client
	node, id string
	out      io.Writer
	begun    bool
	offset   int
	// rest is a line that has yet to end.
	rest []byte
}

func (r *reader) copyMore(ctx context.Context) error {
	for {
		chunk, found, err := r.get(ctx, r.id, r.offset)
		if r.begun = r.begun || found; err != nil || len(chunk) == 0 {
			return err
		}
		r.offset, r.rest = r.offset+len(chunk), append(r.rest, chunk...)
		end := bytes.LastIndexByte(r.rest, '\n') + 1
		if len(r.rest)-end > chunkSize {
			end = len(r.rest)
		}
		if _, err := io.WriteString(r.out, terminal.Lines(string(r.rest[:end]))); err != nil {
			return err
		}
		if r.rest = r.rest[end:]; len(chunk) < chunkSize {
			return nil
		}
	}
}

func (r *reader) get(ctx context.Context, file string, offset int) (chunk []byte, found bool, _ error) {
	chunk, err := r.kube.REST().Get().AbsPath("/api/v1/nodes", r.node, "proxy/logs", clusterstate.LogsFolder, file).
		SetHeader("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+chunkSize-1)).DoRaw(ctx)
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok {
		if code := answer.ErrStatus.Code; code == http.StatusNotFound || code == http.StatusRequestedRangeNotSatisfiable {
			return nil, code != http.StatusNotFound, nil
		}
	}
	if err != nil {
		return nil, false, err
	}
	return chunk, true, nil
}

package policy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/attachment"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/fileio"
)

// listTimeout is how long a new pod waits for an API server that may be down.
const listTimeout = 10 * time.Second

func listen(ctx context.Context, dir attachment.Dir) (net.Listener, error) {
	if err := errors.Join(os.MkdirAll(string(dir), 0o700), fileio.Remove(dir.Socket())); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: dir.Socket(), Net: "unix"})
	if err != nil {
		return nil, err
	}
	// By the time that this one closes, the path may be that of its successor.
	listener.SetUnlinkOnClose(false)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	return listener, nil
}

// serve answers the CNI plugin until ctx ends.
func (e *enforcer) serve(ctx context.Context, listener net.Listener) {
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			backoff.Sleep(ctx, time.Second)
			continue
		}
		go e.answer(ctx, conn)
	}
}

func (e *enforcer) answer(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, attachment.Timeout)
	defer cancel()
	_ = conn.SetReadDeadline(time.Now().Add(attachment.Timeout))
	var a attachment.Attachment
	err := json.NewDecoder(conn).Decode(&a)
	if err == nil {
		err = e.admit(ctx, a)
	}
	var answer attachment.Answer
	if err != nil {
		answer.Problem = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(answer) // A plugin that hears nothing fails.
}

// admit returns once the kernel has the rules of every policy that was made before the pod.
func (e *enforcer) admit(ctx context.Context, a attachment.Attachment) error {
	current := e.currentPolicies(ctx, a.Namespace)
	for err := e.checkMirrors(a, current); err != nil; err = e.checkMirrors(a, current) {
		if !backoff.Sleep(ctx, 20*time.Millisecond) {
			return err
		}
	}
	result := make(chan error, 1)
	select {
	case e.urgent <- result:
		return <-result
	case <-ctx.Done():
		return errors.New("the API server has not listed the pods and policies")
	}
}

// currentPolicies asks the API server itself, as the watch may lag behind the kubelet's. While that is down no policy
// can be made, so the mirror will do.
func (e *enforcer) currentPolicies(ctx context.Context, namespace string) []networkingv1.NetworkPolicy {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	list, err := e.Policies.List(ctx, metav1.ListOptions{FieldSelector: "metadata.namespace=" + namespace})
	if err != nil {
		return nil
	}
	return list.Items
}

// checkMirrors says what has yet to arrive. A pod in a namespace without policies need not be known.
func (e *enforcer) checkMirrors(a attachment.Attachment, current []networkingv1.NetworkPolicy) error {
	for _, wanted := range current {
		if p, found := e.policies.Get(wanted.Namespace, wanted.Name); !found || p.uid != string(wanted.UID) || p.generation < wanted.Generation {
			return fmt.Errorf("the NetworkPolicy %s has not reached this node", wanted.Name)
		}
	}
	if p, found := e.pods.Get(a.Namespace, a.Name); len(current) > 0 && (!found || p.uid != a.UID) {
		return errors.New("the API server has not shown the pod, so its labels are not known")
	}
	return nil
}

package enrolserver

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"imgbuild/controller/internal/view"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/records"
)

// register knows which name each device key holds. A device that asks two replicas for
// different names can get a record from both. The watch brings those to every replica in one
// order, so all agree on which came first, and only that one counts.
type register struct {
	mutex    sync.Mutex
	deviceOf map[string]string
	namesOf  map[string][]string
}

// newRegister returns once it has all the records.
func newRegister(ctx context.Context, cluster *view.View) (*register, error) {
	r := &register{deviceOf: map[string]string{}, namesOf: map[string][]string{}}
	handler, err := cluster.Records.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { r.note(item, true) },
		UpdateFunc: func(_, item any) { r.note(item, true) },
		DeleteFunc: func(item any) { r.note(item, false) },
	})
	if err == nil && !cache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
		err = ctx.Err()
	}
	return r, err
}

func (r *register) note(item any, exists bool) {
	key, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(item) // It fails only on what is no object.
	name, isMachine := strings.CutPrefix(key, machineKeyPrefix)
	if !isMachine {
		return
	}
	var machine storedMachine
	if exists {
		machine, _ = records.Decode[clusterstate.Machine](item.(*corev1.ConfigMap)) // A damaged record is reported when its name is asked for.
	}
	device := machine.Record.DeviceID

	r.mutex.Lock()
	defer r.mutex.Unlock()
	if former := r.deviceOf[name]; former != device {
		r.namesOf[former] = slices.DeleteFunc(r.namesOf[former], func(held string) bool { return held == name })
		if len(r.namesOf[former]) == 0 {
			delete(r.namesOf, former)
		}
		if device != "" {
			r.namesOf[device] = append(r.namesOf[device], name)
		}
	}
	r.deviceOf[name] = device
	if !exists {
		delete(r.deviceOf, name)
	}
}

// count returns how many names are held.
func (r *register) count() int {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return len(r.deviceOf)
}

// nameOf returns "" for a device that holds none.
func (r *register) nameOf(deviceID string) string {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if names := r.namesOf[deviceID]; len(names) > 0 {
		return names[0]
	}
	return ""
}

// awaitName is nameOf for a device whose record has just been written.
func (r *register) awaitName(ctx context.Context, deviceID string) (name string, err error) {
	err = wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		name = r.nameOf(deviceID)
		return name != "", nil
	})
	return name, err
}

package serve

import (
	"context"
	"net/http"
	"strings"
	"sync"
)

type watchRequest struct {
	Path                    string
	Recursive, IncludeEntry bool
}

// A watcher keeps a folder's events until they are taken.
type watcher struct {
	stop func()
	// news has a value whenever there may be something to take.
	news chan struct{}

	mutex  sync.Mutex
	events []object
	err    error
}

// watch counts against the sandbox's bound until it is stopped, since it holds its events until then.
func (c call) watch(request watchRequest) (*watcher, error) {
	b := c.box
	if err := b.watches.take(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(b.life)
	w := &watcher{news: make(chan struct{}, 1), stop: sync.OnceFunc(func() {
		cancel()
		b.watches.release()
	})}
	source, err := c.files().Watch(ctx, request.Path, request.Recursive)
	if err != nil {
		w.stop()
		return nil, fileError(err)
	}
	go func() {
		defer source.Close()
		for more := true; more; {
			change, err := source.Next()
			event := object{"name": change.Name, "type": "EVENT_TYPE_" + strings.ToUpper(string(change.Kind))}
			if request.IncludeEntry && change.Entry != nil {
				event["entry"] = describeEntry(*change.Entry)
			}
			more = w.add(event, fileError(err))
		}
	}()
	return w, nil
}

// add reports whether the watcher can go on.
func (w *watcher) add(event object, err error) bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.err = err; err == nil && len(w.events) == maxUnreadEvents {
		w.err = refuse(http.StatusTooManyRequests, "%d events went unread, so the watcher has stopped; make another, and read it more often", maxUnreadEvents)
	} else if err == nil {
		w.events = append(w.events, event)
	}
	select {
	case w.news <- struct{}{}:
	default:
	}
	return w.err == nil
}

// take returns the events since the last call, and the error that came after them.
func (w *watcher) take() ([]object, error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	events := w.events
	w.events = nil
	return events, w.err
}

func watchDir(c call, request watchRequest, out *stream) error {
	w, err := c.watch(request)
	if err != nil {
		return err
	}
	defer w.stop()
	for err = out.send(object{"start": object{}}); err == nil; {
		select {
		case <-c.Context().Done():
			err = c.Context().Err()
		case <-out.quiet.C:
			err = out.send(object{"keepalive": object{}})
		case <-w.news:
			var events []object
			events, err = w.take()
			for _, event := range events {
				if err := out.send(object{"filesystem": event}); err != nil {
					return err
				}
			}
		}
	}
	return err
}

func createWatcher(c call, request watchRequest) (object, error) {
	w, err := c.watch(request)
	if err != nil {
		return nil, err
	}
	id := newToken()
	c.box.mutex.Lock()
	defer c.box.mutex.Unlock()
	c.box.watchers[id] = w
	return object{"watcherId": id}, nil
}

type watcherRequest struct{ WatcherID string }

func (b *box) watcher(id string) (*watcher, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if w := b.watchers[id]; w != nil {
		return w, nil
	}
	return nil, refuse(http.StatusNotFound, "there is no watcher %.100q", id)
}

func watcherEvents(c call, request watcherRequest) (object, error) {
	w, err := c.box.watcher(request.WatcherID)
	if err != nil {
		return nil, err
	}
	events, err := w.take()
	if len(events) > 0 {
		return object{"events": events}, nil // the next call gets any error
	}
	return object{}, err
}

func removeWatcher(c call, request watcherRequest) (object, error) {
	w, err := c.box.watcher(request.WatcherID)
	if err != nil {
		return nil, err
	}
	w.stop()
	c.box.mutex.Lock()
	defer c.box.mutex.Unlock()
	delete(c.box.watchers, request.WatcherID)
	return object{}, nil
}

-- Gives the current database and its objects to the role that the setting offcopy.role names.
--
-- Only an owner can alter or drop an object. Making the role a member of the present owners would
-- let it become one of them, and they are often superusers. REASSIGN OWNED refuses the objects of
-- the superuser that initdb made.
DO $$
DECLARE
    new_owner text := current_setting('offcopy.role');
    item record;
BEGIN
    EXECUTE format('ALTER DATABASE %I OWNER TO %I', current_database(), new_owner);
    FOR item IN
        WITH objects (catalog, id, owner) AS (
            SELECT tableoid, oid, nspowner FROM pg_namespace WHERE nspname !~ '^pg_'
            UNION ALL SELECT tableoid, oid, relowner FROM pg_class
                WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
            UNION ALL SELECT tableoid, oid, typowner FROM pg_type WHERE typisdefined
            UNION ALL SELECT tableoid, oid, proowner FROM pg_proc
            UNION ALL SELECT tableoid, oid, collowner FROM pg_collation
            UNION ALL SELECT tableoid, oid, conowner FROM pg_conversion
            UNION ALL SELECT tableoid, oid, oprowner FROM pg_operator
            UNION ALL SELECT tableoid, oid, opcowner FROM pg_opclass
            UNION ALL SELECT tableoid, oid, opfowner FROM pg_opfamily
            UNION ALL SELECT tableoid, oid, cfgowner FROM pg_ts_config
            UNION ALL SELECT tableoid, oid, dictowner FROM pg_ts_dict
            UNION ALL SELECT tableoid, oid, stxowner FROM pg_statistic_ext
            UNION ALL SELECT tableoid, oid, pubowner FROM pg_publication
            UNION ALL SELECT 'pg_largeobject'::regclass, oid, lomowner FROM pg_largeobject_metadata
        )
        SELECT identity, rolname AS old_owner,
            NOT rolsuper AND rolname !~ '^pg_' AS old_owner_needs_rights,
            CASE
                WHEN catalog = 'pg_proc'::regclass THEN 'routine'
                WHEN type = 'statistics object' THEN 'statistics'
                ELSE type
            END AS kind,
            ARRAY(
                SELECT deptype::text FROM pg_depend
                WHERE classid = catalog AND objid = id AND objsubid = 0
            ) AS dependencies
        FROM objects JOIN pg_authid ON pg_authid.oid = owner, pg_identify_object(catalog, id, 0)
        -- What initdb makes has an OID below 16384; 2200 is the schema "public".
        WHERE (id >= 16384 OR id = 2200 OR catalog = 'pg_largeobject'::regclass)
            AND coalesce(schema, '') !~ '^pg_' AND rolname <> new_owner
    LOOP
        IF 'e' = ANY (item.dependencies) THEN
            -- An extension keeps its objects, which may work with a superuser's rights.
            IF item.kind = 'table' THEN
                EXECUTE format(
                    'GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %I', item.identity, new_owner);
            ELSIF item.kind IN ('schema', 'sequence') THEN
                EXECUTE format('GRANT USAGE ON %s %s TO %I', item.kind, item.identity, new_owner);
            END IF;
        -- Parts of other objects, such as array types and the sequences of columns, follow those.
        ELSIF 'i' <> ALL (item.dependencies)
            AND (item.kind <> 'sequence' OR 'a' <> ALL (item.dependencies))
        THEN
            EXECUTE format('ALTER %s %s OWNER TO %I', item.kind, item.identity, new_owner);
            IF item.old_owner_needs_rights AND NOT pg_has_role(item.old_owner, new_owner, 'MEMBER')
            THEN
                EXECUTE format('GRANT %I TO %I', new_owner, item.old_owner);
            END IF;
        END IF;
        -- One transaction could not hold the locks of many thousands of tables.
        COMMIT;
    END LOOP;
END $$;
